// Package sandbox is what the fault harness, which runs writers and relays while it injects failures, needs of a database.
// The conformance suite and `outbox compare` reach a database only through these interfaces and a store's own methods.
//
// A sandbox is a scratch outbox that exists for one run, beside three tables that stand for a service's own.
// The keys table has a row for each aggregate, which a writer locks to put that aggregate's events in order.
// The writes table gets a row from each transaction, which shows afterwards whether the transaction committed.
// The effects table gets a row from each message that a consumer handles, in the handler's transaction.
//
// Everything here is safe for concurrent use, apart from a [Tx].
package sandbox

import (
	"context"
	"database/sql"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/store"
)

// Provider is a database in which sandboxes can be made. It holds no connection.
type Provider interface {
	// Describe names the server's product, version and durability settings, in one line for a report.
	// It leaves out the address and the login, since reports are shared.
	Describe(ctx context.Context) (string, error)
	// NewSandbox returns a sandbox that has yet to be created, without touching the database.
	// The name is unique, and has only lower-case letters, digits and underscores.
	NewSandbox(name string) (Sandbox, error)
}

// Sandbox is one scratch outbox. Its own connections go straight to the database, so its
// methods keep working while a fault is injected into the connections of a [Pool].
type Sandbox interface {
	// Create makes and migrates the tables, with a row for each key from 0 to keys-1.
	Create(ctx context.Context, keys int) error
	// Drop removes whatever Create has made, also if Create failed or the server has been restarted,
	// and closes the sandbox's own connections. Its error tells the user what to remove by hand.
	Drop(ctx context.Context) error
	// Store returns the outbox on the sandbox's own connections. It accepts payloads of up to [outbox.MaxPayloadBytes].
	Store() *store.Store
	// NewPool returns a pool of up to size connections, which are made by dial when they are first needed.
	NewPool(size int, dial Dial) (Pool, error)

	BusinessTables
	Inspector
	Faults
}

// Dial opens a network connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Pool is the connections of one simulated process, such as a relay or a service that writes.
type Pool interface {
	// Store returns the sandbox's outbox on this pool.
	Store() *store.Store
	// BeginNative begins a transaction on the database's usual Go client, such as pgx. The transaction
	// enqueues through the store.
	BeginNative(ctx context.Context) (Tx, error)
	// BeginPlainSQL begins a transaction that enqueues with an INSERT of the documented columns,
	// as a program in another language would.
	BeginPlainSQL(ctx context.Context) (Tx, error)
	// NewInbox returns an inbox whose handlers get transactions of the database's usual Go client.
	NewInbox(config inbox.Config) (Inbox, error)
	// DB returns the same connections as a database/sql handle, for an ORM. The pool closes the handle.
	DB() *sql.DB
	// Reset discards the open connections, as a service does when its database has moved.
	Reset()
	// Close waits for the connections that are in use, and closes them all.
	Close()
}

// Tx is a service's transaction, in any database library.
type Tx interface {
	// Exec runs SQL that has no parameters. It is there for [BusinessTables.LockKeys].
	Exec(ctx context.Context, sql string) error
	// Enqueue adds events to the outbox in the order given.
	Enqueue(ctx context.Context, events []outbox.Event) error
	// Commit may have taken effect even if it returns an error.
	Commit(ctx context.Context) error
	// Rollback has no effect after Commit.
	Rollback(ctx context.Context) error
}

// Inbox is an [inbox.Inbox] with its type of transaction hidden.
type Inbox interface {
	// Consume is [inbox.Inbox.Consume] if batchSize is 1, and otherwise [inbox.Inbox.ConsumeBatches].
	Consume(ctx context.Context, subscriber message.Subscriber, topic string, batchSize int, handle Handler) error
}

// Handler handles one or more messages. The function write adds rows to the effects table, in
// the order given and in the handler's transaction.
type Handler func(ctx context.Context, messages []*message.Message, write func(effects [][]byte) error) error

// Effect is a row of the effects table.
type Effect struct {
	// Number rises with each row that is written, and is never used twice.
	Number int64
	Data   []byte
}

// BusinessTables are the keys table, the writes table and the effects table.
type BusinessTables interface {
	// LockKeys adds a transaction's number to the writes table, and then locks the keys' rows until the
	// transaction ends. The write comes first so that the database gives the transaction its id before it has
	// the locks. Ids then need not follow the order of a key's events, which exposes a relay that orders events
	// by transaction id. Keys may repeat and come in any order, and two callers must not deadlock.
	LockKeys(ctx context.Context, tx Tx, number int64, keys []int) error
	// Committed returns those of the transaction numbers that have committed. It first waits for every
	// transaction that has called LockKeys to end, so a number that is left out can never commit.
	Committed(ctx context.Context, numbers []int64) ([]int64, error)
	// NextEffects deletes the effects that the caller has seen, and returns all other committed ones, by number.
	// After an error, the call can be repeated without an effect being missed or returned twice.
	NextEffects(ctx context.Context, seen []Effect) ([]Effect, error)
}

// Inspector answers the questions that a store's own methods answer only roughly, or at too high a cost.
// The harness polls them about 40 times a second while it measures, so each must be cheap.
type Inspector interface {
	// SequenceRange returns the lowest and the highest sequence among the committed events that are
	// pending or dead. Both are 0 if there are none.
	SequenceRange(ctx context.Context) (lowest, highest int64, err error)
	// Relays lists the relays that have joined and have not left or been removed, live or not.
	Relays(ctx context.Context) ([]Relay, error)
	// CountPublishedAfterFailure counts the published events in history that have at least one failed
	// attempt counted against them.
	CountPublishedAfterFailure(ctx context.Context) (int, error)
}

// Relay is what the database knows of a relay.
type Relay struct {
	Name string
	// Live is false once the relay's lease, the claim to its work that it must keep renewing, has run out.
	Live bool
	// Shards is how many shards the relay owns. Keys are split into shards so that relays can share them out.
	Shards int
	// ReadsWAL is true while the relay gets its events from the write-ahead log.
	ReadsWAL bool
	// OffWALBecause is the relay's reason for reading the table, if it should be reading the log.
	OffWALBecause string
}

// HasWork reports whether the relay is live and owns any shard.
func (r Relay) HasWork() bool { return r.Live && r.Shards > 0 }

// Faults inject a fault into the database, or show that one from outside has taken effect.
type Faults interface {
	// WithAcknowledgementsBlocked calls during, and returns its error. Until then, a relay that tries to record
	// an event as published waits inside the database. Writers, scans and lease renewals carry on.
	WithAcknowledgementsBlocked(ctx context.Context, during func() error) error
	// CountBlockedAcknowledgements counts the statements that wait because of WithAcknowledgementsBlocked.
	CountBlockedAcknowledgements(ctx context.Context) (int, error)
	// AbortBlockedAcknowledgements starts to roll those statements back, and returns how many it found.
	// They would otherwise outlive a relay that is killed, and take effect once the block ends.
	AbortBlockedAcknowledgements(ctx context.Context) (int, error)

	// WatchForCrash starts or restarts the period that HasCrashed covers.
	WatchForCrash(ctx context.Context) error
	// HasCrashed reports whether the server has recovered from a crash. A clean restart does not count,
	// on a database that lets a client tell the two apart.
	HasCrashed(ctx context.Context) (bool, error)
	// PrimaryID identifies the server that the sandbox's own connections reach. It changes with a switchover.
	PrimaryID(ctx context.Context) (string, error)
	// Ping fails while the server is down.
	Ping(ctx context.Context) error
	// Reset discards the sandbox's own connections, after a crash or a switchover has made them useless.
	Reset()
}

// Replication is an optional interface of a [Sandbox], for a database whose relays can read its
// write-ahead log through a replication slot.
type Replication interface {
	// Slots lists the slots of this sandbox's relays, including any that are still being created.
	Slots(ctx context.Context) ([]Slot, error)
	// KillSlots ends the connections that read those slots, as an administrator would, and returns their number.
	KillSlots(ctx context.Context) (int, error)
	// WithOpenWriter calls during, and returns its error. Meanwhile it keeps a transaction open that has written at least
	// walBytes to the log. Even with 0, that transaction delays new slots and keeps the existing ones from freeing the log.
	WithOpenWriter(ctx context.Context, walBytes int, during func() error) error
}

// Slot is a replication slot.
type Slot struct {
	// Waiting is true while the slot's creation waits for an open transaction.
	Waiting bool
	// LagBytes is how much of the log the server keeps for the slot.
	LagBytes int64
}
