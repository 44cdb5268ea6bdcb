// Package ledger is the contract by which an ORM plugin learns whether the events that
// it enqueued were committed. ORMs do not tell a plugin how a transaction ended.
package ledger

import (
	"context"
	"database/sql"

	"github.com/outbox/outbox"
)

// StandIn names the GORM plugin that, in users' tests, takes the place of PostgreSQL.
const StandIn = "outbox:stand-in"

// Fate is what has become of enqueued events.
type Fate string

// The fates.
const (
	Committed Fate = "committed"
	// Open means that their transaction is still under way.
	Open Fate = "in progress"
	// Lost means that they were rolled back.
	Lost Fate = "aborted"
	// Unknown means that there is no telling, as after a crash.
	Unknown Fate = "unknown"
)

// Tx is a database/sql transaction.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	Commit() error
}

// Ledger enqueues events and follows them.
type Ledger interface {
	// Enqueue returns a receipt. With again set it skips events whose ids are pending,
	// and the receipt is empty if that is all of them.
	Enqueue(ctx context.Context, tx Tx, events []outbox.Event, again bool) (receipt string, err error)
	// Fate may be asked in any transaction, and takes savepoints into account.
	Fate(ctx context.Context, tx Tx, receipt string) (Fate, error)
	// Spoil keeps a transaction from committing, unless it goes back to a savepoint.
	Spoil(ctx context.Context, tx Tx)
}
