package driver

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"
)

// Consumers is the part of a [Driver] that package inbox uses to handle each message only once.
type Consumers interface {
	// Inbox returns the inbox of the consumer with this name. It does not touch the database.
	Inbox(consumer string) Inbox
	// HandlerPool watches the connection pool on which a consumer's handlers run their transactions. That
	// pool is db, which must lead to the driver's database, or the driver's own pool if db is nil.
	HandlerPool(db *sql.DB) HandlerPool
	// RequestPark asks each of a consumer's live subscriptions to park a message, if it has that in hand.
	// It replaces any request that they have not yet seen, and reports whether there is such a subscription.
	RequestPark(ctx context.Context, consumer string, id uuid.UUID) (anyAlive bool, err error)
}

// Inbox is one consumer's records of the messages that it has received, and the messages that it
// has parked for later. It is safe for concurrent use.
//
// A handler's transaction has the database's default isolation level. Claim and Unpark are its first statements.
//
// Messages with the same key are handled in order. A parked message therefore holds its key: the key's later messages
// cannot be claimed, and are parked behind it. Say that a handler fails on message 1 of a key. The consumer parks 1 with
// the failure. When 2 arrives, Claim refuses it, so it is parked too. Once 1 is due, DueKeys lists the key and Next
// returns 1, which the consumer unparks in its handler's transaction. Only after that commits does Next return 2.
type Inbox interface {
	// Claim records a message in the handler's transaction. It returns false if the message is recorded
	// already, or its key is held. If another open transaction has claimed it, Claim waits for that to end.
	// It may fail if several wait, and tx then cannot commit.
	Claim(ctx context.Context, tx Tx, ref MessageRef) (bool, error)
	// ClaimAll is Claim for several messages of one topic, with one statement. It returns false unless it
	// has claimed them all, and the caller must then roll back.
	ClaimAll(ctx context.Context, tx Tx, refs []MessageRef) (bool, error)
	// Standings says of each of a topic's messages, in their order, what would keep it from being claimed.
	Standings(ctx context.Context, refs []MessageRef) ([]Standing, error)
	// RecordHandled records messages that were handled outside any transaction, and removes those that are parked.
	RecordHandled(ctx context.Context, refs []MessageRef) error
	// Park records a message and keeps it for later. It returns false, and does neither, if the message
	// is recorded already. With a nil failure the message is due as soon as it is its key's first.
	Park(ctx context.Context, msg Message, failure *HandlerFailure) (bool, error)

	// DueKeys lists some of a topic's keys whose first parked message is due, longest overdue first.
	DueKeys(ctx context.Context, topic string) ([]uuid.UUID, error)
	// Next returns a key's first parked message, or nil if there is none or it is not due.
	Next(ctx context.Context, topic string, key uuid.UUID) (*Message, error)
	// Unpark removes a parked message in the handler's transaction. It returns false, without waiting,
	// unless the message is its key's first, is due, and is not being unparked by another transaction.
	Unpark(ctx context.Context, tx Tx, ref MessageRef) (bool, error)
	// Fail stores a further failure of a parked message. It returns false if the message has gone,
	// or is a dead letter or discarded.
	Fail(ctx context.Context, ref MessageRef, failure HandlerFailure) (bool, error)

	// Subscription returns a new subscription to a topic, which starts with its first heartbeat.
	Subscription(topic string) Subscription

	// Unrecorded returns those of the ids that the consumer has neither handled nor parked.
	Unrecorded(ctx context.Context, ids []uuid.UUID) ([]uuid.UUID, error)
	// Prune deletes old records and discarded messages in short steps, and returns how many records
	// it deleted. The record of a message that is still parked stays. Old reports and marks go too.
	Prune(ctx context.Context, olderThan time.Duration) (int64, error)
}

// MessageRef names a message, and the key within which it keeps its order.
type MessageRef struct {
	ID    uuid.UUID
	Topic string
	Key   uuid.UUID
	// FormerID is set for a message whose own id is no UUID, and so counts only within its topic. Consumers of
	// PostgreSQL's schema 1 record such a message under this id, which leaves the topic out. A record that they
	// wrote counts as the message's. Recording the message also writes an alias under this id, for them to find.
	FormerID uuid.UUID
}

// Standing is what an inbox knows of a message that has arrived.
type Standing struct {
	// IsRecorded is true of a duplicate. IsHeld is true if a parked message holds the message's key.
	IsRecorded, IsHeld bool
}

// Message is a message as a broker delivered it. Its strings may hold any bytes, and an inbox keeps them all.
type Message struct {
	MessageRef
	// UUID is the id that the Watermill messaging library gave the message, which despite its name may be any text.
	UUID    string
	Headers map[string]string
	Payload []byte
	// Attempts counts the handler's failures on it so far.
	Attempts int
}

// HandlerFailure is a handler's failure on a message, and what is to become of the message.
type HandlerFailure struct {
	// Reason is valid UTF-8 without NUL.
	Reason string
	// Attempts counts the failures on the message, with this one.
	Attempts int
	// Dead makes the message a dead letter, which holds its key until an operator acts. With
	// LetPass as well, the key's later messages go on without it.
	Dead, LetPass bool
	// RetryIn is how long from now the message comes due, if it is not dead.
	RetryIn time.Duration
}

// ErrFailover matches the error of a call that was given up because another server has become the primary.
var ErrFailover = errors.New("the database has failed over")

// HandlerPool keeps a consumer's connection pool on the primary server, and tells the database's
// failures from a handler's. It is safe for concurrent use.
//
// Soon after the context of a transaction on the pool ends, the transaction must end and free its place in the
// pool, even if its handler never returns.
type HandlerPool interface {
	// Follow calls transact, which runs one transaction on the pool, and returns its error as Explain
	// would. If transact waits on a server that is no longer the primary, Follow cancels its context,
	// and the error matches [ErrFailover]. It never calls transact twice.
	Follow(ctx context.Context, transact func(context.Context) error) error
	// Explain takes the error, or nil, of a transaction that ran outside Follow. If that shows the server
	// to take no writes, Explain adds advice on what to do, and has the pool connect afresh.
	// Other errors pass unchanged.
	Explain(err error) error
	// Advise logs, once, any connection settings that the pool lacks and needs to find the new primary after a failover.
	Advise(ctx context.Context, logger *slog.Logger)
	// Size returns the most connections that the pool opens, or 0 if it has no limit or if Follow makes transactions take turns.
	Size() int

	// IsAnswer reports whether the result of a statement or a commit, which may be nil, came from the
	// database over a connection that still works.
	IsAnswer(err error) bool
	// IsConnected reports whether a transaction's connection still works, even if a statement in it has failed.
	IsConnected(ctx context.Context, tx Tx) bool
}
