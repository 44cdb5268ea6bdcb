package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

// Cancel takes back the event that was enqueued with an [outbox.Schedule] of this name. If it returns true and the
// transaction commits, the event is never sent. False means that no such event is waiting: it has come due and
// will be sent, or it was cancelled before, or never scheduled.
//
// To replace an event and learn whether that was in time, cancel it and then enqueue the new one.
// Errors leave the transaction as those of [Store.Enqueue] do.
func (s *Store) Cancel(ctx context.Context, tx pgx.Tx, name string) (inTime bool, _ error) {
	if err := s.checkPgxTx(tx); err != nil {
		return false, err
	}
	return s.cancel(ctx, postgres.PgxTx(tx), name)
}

// CancelSQL is [Store.Cancel] for database/sql.
func (s *Store) CancelSQL(ctx context.Context, tx SQLTx, name string) (inTime bool, _ error) {
	if isNil(tx) {
		return false, errNilTx
	}
	return s.cancel(ctx, tx, name)
}

func (s *Store) cancel(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	if err := driver.CheckScheduleName(name); err != nil {
		return false, err
	}
	return s.db.Cancel(ctx, tx, name)
}

var errScheduledAtConsumer = errors.New("outbox: a consumer has no scheduled events; leave Consumer out")

// CountScheduled returns how many scheduled events match. To list them, use [Store.Events] with the status [Scheduled].
func (s *Store) CountScheduled(ctx context.Context, filter Filter) (int64, error) {
	if filter.Consumer != "" {
		return 0, errScheduledAtConsumer
	}
	selection, err := s.resolve(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.CountScheduled(ctx, selection)
}

// CancelScheduled is an operator's [Store.Cancel]. It removes the matching scheduled events, in short transactions of its
// own, and returns their number. They are not kept in history.
func (s *Store) CancelScheduled(ctx context.Context, filter Filter) (int64, error) {
	if filter.Consumer != "" {
		return 0, errScheduledAtConsumer
	}
	selection, err := s.resolveForChange(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.CancelScheduled(ctx, selection)
}
