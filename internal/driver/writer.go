package driver

import (
	"context"
	"database/sql"

	"github.com/outbox/outbox"
)

// Tx is an open transaction that belongs to the application. A [*sql.Tx] is one.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Writer is the part of a [Driver] that adds events to the application's transactions.
type Writer interface {
	// Enqueue writes one or more events, which have passed [Rules.Check], so that they become pending
	// if tx commits. They get rising sequences, a new id where they have none, and ctx's trace context.
	// An event with a schedule becomes a scheduled one instead, and replaces any that has its name.
	//
	// The error matches [outbox.ErrDuplicateID] if a pending event has the same id, and
	// [outbox.ErrNotTransaction] if tx has ended. Once the database has refused the events, tx must be unable to
	// commit: its business rows would be left without their events. On a database where a failed statement does
	// not abort its transaction, a driver rolls tx back through the Rollback method of a [*sql.Tx].
	//
	// A driver that was made with store.Config.LockKeys first locks the aggregate ids until tx ends.
	Enqueue(ctx context.Context, tx Tx, events []outbox.Event) error
	// RequireOpen returns an error that matches [outbox.ErrNotTransaction] if the database has ended tx by itself, and would
	// commit each further statement at once, as MySQL does after a deadlock. It then rolls tx back, so that those fail.
	RequireOpen(ctx context.Context, tx Tx) error

	// Dialect says how the database differs from others.
	Dialect() Dialect
}
