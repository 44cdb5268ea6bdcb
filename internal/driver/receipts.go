package driver

import (
	"context"
	"database/sql"

	"github.com/outbox/outbox"
)

// Receipts is the part of a [Driver] by which an ORM plugin learns whether the events that it
// enqueued were committed, since ORMs do not tell a plugin how a transaction ended.
//
// For example, a model records an event and is saved, and the plugin keeps a receipt on the model: a string by
// which the driver can later identify the transaction. When the model is saved again, the plugin asks for the
// receipt's outcome. It forgets the event if that was committed, and enqueues it again if it was rolled back.
type Receipts interface {
	// EnqueueWithReceipt is [Writer.Enqueue] that returns a receipt for the events. With skipPending it leaves out
	// any event whose id is already pending or, if it has a schedule, already scheduled.
	// The receipt is empty if that leaves no event.
	EnqueueWithReceipt(ctx context.Context, tx QueryTx, events []outbox.Event, skipPending bool) (receipt string, err error)
	// Outcome says what has become of a receipt's events. It may be asked in any transaction. Going
	// back to a savepoint from before the events counts as rolling them back.
	Outcome(ctx context.Context, tx QueryTx, receipt string) (Outcome, error)
	// Abort keeps tx from committing what it has written, even if ctx has ended. The plugin calls it when a row was written and
	// its events were not. A driver may allow the application to roll back to an earlier savepoint and go on from there.
	Abort(ctx context.Context, tx QueryTx)
}

// QueryTx is an open database/sql transaction in which a driver can also read.
type QueryTx interface {
	Tx
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	// Commit is never called. It is here so that a connection pool does not satisfy the interface.
	Commit() error
}

// Outcome is what has become of the transaction that enqueued some events.
type Outcome string

// The outcomes.
const (
	Committed  Outcome = "committed"
	InProgress Outcome = "in progress"
	RolledBack Outcome = "aborted"
	// Unknown means that the database can no longer tell, as after a crash.
	Unknown Outcome = "unknown"
)

// StandInPlugin is the name of the GORM plugin that package outboxtest installs in users' tests. The
// outbox's GORM plugin looks for it, and enqueues through it instead of a driver.
const StandInPlugin = "outbox:stand-in"
