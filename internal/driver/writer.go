package driver

import (
	"context"
	"database/sql"

	"github.com/outbox/outbox"
)

// StandInPlugin names the GORM plugin that, in users' tests, takes the place of PostgreSQL.
const StandInPlugin = "outbox:stand-in"

// Outcome is what has become of enqueued events.
type Outcome string

// The fates.
const (
	Committed Outcome = "committed"
	// InProgress means that their transaction is still under way.
	InProgress Outcome = "in progress"
	// RolledBack means that they were rolled back.
	RolledBack Outcome = "aborted"
	// Unknown means that there is no telling, as after a crash.
	Unknown Outcome = "unknown"
)

// QueryTx is a database/sql transaction.
type QueryTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
}

// Receipts enqueues events and follows them.
type Receipts interface {
	// EnqueueWithReceipt returns a receipt. With again set it skips events whose ids are pending,
	// and the receipt is empty if that is all of them.
	EnqueueWithReceipt(ctx context.Context, tx QueryTx, events []outbox.Event, again bool) (receipt string, err error)
	// Outcome may be asked in any transaction, and takes savepoints into account.
	Outcome(ctx context.Context, tx QueryTx, receipt string) (Outcome, error)
	// Abort keeps a transaction from committing, unless it goes back to a savepoint.
	Abort(ctx context.Context, tx QueryTx)
}
