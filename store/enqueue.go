package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/google/uuid"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// maxCallBytes keeps one statement, once encoded, well under PostgreSQL's 1 GB.
const maxCallBytes = 256 << 20

// SQLTx is a database/sql transaction: a [*sql.Tx], or a wrapper such as sqlx's.
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	// Commit is never called. It is here so that a pool does not fit.
	Commit() error
}

// Enqueue adds events to a transaction, in order and in one statement. They are
// published if the transaction commits. The W3C trace context in ctx goes with them.
//
// To keep a key's events in order across transactions, call it after the statement
// that writes or locks the aggregate's row, or set [Config.LockKeys].
//
// An error that matches [outbox.ErrInvalidEvent] or [outbox.ErrNotTransaction]
// means that nothing was written, and the transaction is as it was. After any other,
// roll back. One call may carry 256 MiB.
func (s *Store) Enqueue(ctx context.Context, tx pgx.Tx, events ...outbox.Event) error {
	if isNil(tx) {
		return errNilTx
	}
	return s.enqueue(ctx, events, func(sql string, args []any) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

// EnqueueSQL is [Store.Enqueue] for database/sql.
func (s *Store) EnqueueSQL(ctx context.Context, tx SQLTx, events ...outbox.Event) error {
	if isNil(tx) {
		return errNilTx
	}
	return s.enqueue(ctx, events, func(sql string, args []any) error {
		_, err := tx.ExecContext(ctx, sql, args...)
		return err
	})
}

var errNilTx = fmt.Errorf("%w: the transaction is nil; check the error from Begin", outbox.ErrNotTransaction)

// isNil also sees the nil pointer that a failed Begin leaves inside an interface.
func isNil[Tx any](tx Tx) bool {
	value := reflect.ValueOf(tx)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

func (s *Store) enqueue(ctx context.Context, events []outbox.Event, exec func(sql string, args []any) error) error {
	if len(events) == 0 {
		return nil
	}
	if err := s.validate(events); err != nil {
		return err
	}
	sql, args, err := s.inserts.build(ctx, events)
	if err != nil {
		return err
	}
	if err := exec(sql, args); err != nil {
		if sqlState(err) == pgerrcode.UniqueViolation {
			return fmt.Errorf("%w: give each event its own, or leave ID unset: %w", outbox.ErrDuplicateID, err)
		}
		return fmt.Errorf("enqueue: %w", s.explain(err))
	}
	return nil
}

func (s *Store) validate(events []outbox.Event) error {
	seen := map[uuid.UUID]bool{}
	total := 0
	for i, event := range events {
		total += callBytes(event)
		var err error
		switch {
		case len(event.Payload) > s.config.MaxPayloadBytes:
			err = &outbox.InvalidEventError{Field: "Payload", Reason: fmt.Sprintf(
				"is %d bytes long; the limit is %d, so send a reference, or raise the broker's limit and then MaxPayloadBytes",
				len(event.Payload), s.config.MaxPayloadBytes)}
		case total > maxCallBytes:
			err = &outbox.InvalidEventError{Field: "Payload", Reason: "takes this call past 256 MiB; enqueue in several calls"}
		case seen[event.ID]:
			err = &outbox.InvalidEventError{Field: "ID", Reason: "appears twice in this call; give each event its own, or leave it unset"}
		default:
			err = event.Validate()
		}
		for _, validator := range s.config.Validators {
			if err == nil {
				err = asInvalid(validator(event))
			}
		}
		if err != nil {
			if len(events) > 1 {
				err = fmt.Errorf("events[%d]: %w", i, err)
			}
			return err
		}
		if event.ID != uuid.Nil {
			seen[event.ID] = true
		}
	}
	return nil
}

func asInvalid(err error) error {
	if err == nil || errors.Is(err, outbox.ErrInvalidEvent) {
		return err
	}
	return fmt.Errorf("%w: %w", outbox.ErrInvalidEvent, err)
}

func callBytes(event outbox.Event) int {
	const idAndPunctuation = 80
	size := idAndPunctuation + len(event.Payload) + len(event.AggregateType) + len(event.AggregateID) +
		len(event.Type) + len(event.Topic) + len(event.ContentType)
	for name, value := range event.Headers {
		size += len(name) + len(value)
	}
	return size
}
