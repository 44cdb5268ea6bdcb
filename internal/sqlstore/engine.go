package sqlstore

import (
	"context"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// Engine is what differs between MySQL and SQLite. It is safe for concurrent use.
type Engine interface {
	Dialect() driver.Dialect
	Syntax() Syntax
	// Clock returns the time for one statement.
	Clock() Clock
	// DeleteByNumber and DeleteByText return a DELETE of the rows that have one of some values in an indexed column,
	// which touches no other row. Each ends in a condition, to which more may be added with AND.
	DeleteByNumber(table, column string, values []int64) string
	DeleteByText(table, column string, values []string) string
	// InOrder returns a FROM clause for the rows that have one of some values in a column, which touches no other row.
	// Its column listed.place numbers the rows in the order of the values, of which there is at least one.
	InOrder(table, column string, values []int64) string

	// Transact runs body in a transaction on the connection, and commits if that returns nil. Each statement sees all that
	// has committed before it. If this process freezes for idleLimit, a server ends the transaction and frees its locks.
	Transact(ctx context.Context, c Conn, idleLimit time.Duration, body func() error) error
	// InSnapshot runs body in a transaction that only reads, and sees the database as of one moment.
	InSnapshot(ctx context.Context, c Conn, body func() error) error
	// LockKeys locks aggregate ids until the application's transaction ends.
	LockKeys(ctx context.Context, c Conn, aggregateIDs []string) error
	// LockNames keeps others from changing the scheduled events of some names, until the application's transaction ends. For a
	// name without an event it may insert a row marked as a [Placeholder], which the caller must delete.
	LockNames(ctx context.Context, c Conn, names []string) error
	// LockDueEvents keeps others from enqueueing due events until the transaction ends.
	LockDueEvents(ctx context.Context, c Conn) error
	// IsInTransaction reports whether the database still has a transaction open on the connection.
	IsInTransaction(ctx context.Context, c Conn) (bool, error)
	// Classify says what kind of failure an error is.
	Classify(err error) Failure

	// CheckConnection returns an error, with its cure, if the outbox would break a promise with this
	// server or with these settings of a connection.
	CheckConnection(ctx context.Context, c Conn) error
	// Cautions returns warnings about settings that only make things slow or awkward, for the log of a relay or a consumer.
	Cautions(ctx context.Context, c Conn) ([]Caution, error)
	// Columns lists the columns of a table or view, given without the prefix. It lists none if there is no such thing.
	Columns(ctx context.Context, c Conn, name string) ([]string, error)
	// NewHorizon starts a session's horizon.
	NewHorizon(ctx context.Context, c Conn) (Horizon, error)
}

// Syntax has the words that the two databases spell differently.
type Syntax struct {
	// InsertIgnore starts an INSERT that leaves out, and does not count, a row whose unique key exists.
	InsertIgnore string
	// ForUpdate and SkipLocked end a SELECT that locks its rows. They are empty where a transaction locks the whole database.
	ForUpdate  string
	SkipLocked func(table string) string
	// UseIndex returns what follows a table's name to make a statement use an index, or with "" the primary key.
	UseIndex func(index string) string
	// Shard gives a row's shard from its aggregate_id.
	Shard string
	// FromHex is a format that makes text of hexadecimal digits.
	FromHex string
	// AsBytes reads a text column without converting it to the connection's character set.
	AsBytes func(column string) string
	// TextArgument is the placeholder of a text column, which takes UTF-8 whatever the connection's character set.
	TextArgument string
	// NoName is the name of a scheduled event that has none.
	NoName string
	// SizeCure says what to check after a large statement has failed, or is empty if size cannot be the cause.
	SizeCure string
}

// Placeholder is the value of the column checked in a row that [Engine.LockNames] has inserted.
const Placeholder = "2"

// Clock returns SQL for the time of a statement, moved by an offset.
type Clock func(offset time.Duration) string

// Failure is a kind of error.
type Failure int

// The kinds.
const (
	// NoAnswer is an error of the connection or the context.
	NoAnswer Failure = iota
	// Refused is any other error from the database.
	Refused
	DuplicateKey
	Deadlock
	MissingTable
	MissingColumn
	Denied
	ReadOnly
	// Busy means that another transaction has kept the database's one write lock for too long.
	Busy
	// TriggerOwnerGone means that the account with whose rights a trigger runs has been dropped.
	TriggerOwnerGone
)

// Caution is a setting that is worth a warning.
type Caution struct{ Summary, Cure string }

// Horizon is what one relay's session knows of the sequences that writers have drawn.
type Horizon interface {
	// Settled returns a sequence at or below which no further event can appear. A read that begins
	// afterwards sees all of those that are left.
	Settled() int64
	// Advance is called after each of the session's calls, on the same connection. It returns
	// [driver.ErrLeaseLost] if sequences may have been handed out again since the session began.
	Advance(ctx context.Context, c Conn) error
}
