package store

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

// SQLTx is a database/sql transaction: a [*sql.Tx], or a wrapper such as sqlx's.
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	// Commit is never called. It is here so that passing a [*sql.DB] by mistake does not compile.
	Commit() error
}

// Enqueue adds events to a transaction, in order and in one statement. They are
// published if the transaction commits. The W3C trace context in ctx goes with them.
// Those with an [outbox.Schedule] take a statement of their own, and are published when they are due.
//
// To keep an aggregate's events in order across transactions, call Enqueue after the statement that
// writes or locks the aggregate's row, or set [Config.LockKeys].
//
// An error that matches [outbox.ErrInvalidEvent] or [outbox.ErrNotTransaction]
// means that nothing was written, and the transaction is as it was. After any other,
// roll back. One call may carry 256 MiB.
func (s *Store) Enqueue(ctx context.Context, tx pgx.Tx, events ...outbox.Event) error {
	if err := s.checkPgxTx(tx); err != nil {
		return err
	}
	return s.enqueue(ctx, postgres.PgxTx(tx), events)
}

// EnqueueSQL is [Store.Enqueue] for database/sql.
//
// On MySQL and SQLite a transaction could commit after a failed statement, so if the database refuses the events, EnqueueSQL
// rolls tx back. It does the same, and returns [outbox.ErrNotTransaction], if the database has ended tx already, as after a
// deadlock. A wrapper must there have the methods QueryContext and Rollback of a [*sql.Tx] too.
func (s *Store) EnqueueSQL(ctx context.Context, tx SQLTx, events ...outbox.Event) error {
	if isNil(tx) {
		return errNilTx
	}
	return s.enqueue(ctx, tx, events)
}

var errNilTx = fmt.Errorf("%w: the transaction is nil; check the error from Begin", outbox.ErrNotTransaction)

func (s *Store) checkPgxTx(tx pgx.Tx) error {
	if _, err := driver.As[*postgres.Driver](s.db, "a pgx transaction"); err != nil || !isNil(tx) {
		return err
	}
	return errNilTx
}

// isNil reports whether tx is nil, or is an interface that holds the nil pointer which a failed Begin returns.
func isNil[Tx any](tx Tx) bool {
	value := reflect.ValueOf(tx)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

func (s *Store) enqueue(ctx context.Context, tx driver.Tx, events []outbox.Event) error {
	if len(events) == 0 {
		return nil
	}
	rules := driver.Rules{MaxPayloadBytes: s.config.MaxPayloadBytes, Validators: s.config.Validators}
	if err := rules.Check(events); err != nil {
		return err
	}
	return s.db.Enqueue(ctx, tx, events)
}
