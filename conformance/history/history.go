// Package history records what happened to events, and judges the record against the
// outbox's promises. The judge is a pure function: it knows no database and no broker.
package history

import (
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Kind is what a record says.
type Kind string

// The kinds of record. Committed, RolledBack and CommitUnknown are a transaction's outcomes. If a transaction
// has several, the last one counts. If it has none, its commit counts as unknown.
const (
	// Enqueued must be recorded before the writer commits, while it holds the lock that makes the writers of
	// one [Key] take turns. A key's Enqueued records are then in the order in which its events must arrive.
	Enqueued      Kind = "enqueued"
	Committed     Kind = "committed"
	RolledBack    Kind = "rolled back"
	CommitUnknown Kind = "commit unknown"
	// Delivered must be recorded before the message is acknowledged, since after that the key's
	// next message may arrive and be recorded first.
	Delivered Kind = "delivered"
	// Discarded records that an operator gave up on delivering an event. Unless that event had
	// been delivered, no later event of its key may be delivered before this record.
	Discarded Kind = "discarded"
)

// Key is the unit of order: events with the same key must arrive in the order in which they were enqueued.
type Key struct{ Topic, AggregateID string }

func (k Key) String() string { return fmt.Sprintf("%q in %q", k.AggregateID, k.Topic) }

// Record is one step of a history. Records are ordered by their places in the history, not by At.
type Record struct {
	Kind Kind
	// At is the time since the start, for people and for measurements.
	At time.Duration
	// Tx is the number of the transaction, in a record of an enqueue or of a transaction's outcome.
	Tx int64
	// ID is the event's id. A transaction's outcome has none.
	ID uuid.UUID
	// Key, Body and Headers are as enqueued or as delivered. Body and Headers are digests.
	Key           Key
	Body, Headers uint64
	// Sequence is the value of a delivered message's sequence header: a number that must rise
	// from each event of a key to the next.
	Sequence int64
}

func (r Record) String() string {
	at := r.At.Round(time.Millisecond)
	switch r.Kind {
	case Enqueued:
		return fmt.Sprintf("%v: %s enqueued in transaction %d", at, r.ID, r.Tx)
	case Delivered:
		return fmt.Sprintf("%v: %s delivered with sequence %d", at, r.ID, r.Sequence)
	case Discarded:
		return fmt.Sprintf("%v: %s discarded", at, r.ID)
	default:
		return fmt.Sprintf("%v: transaction %d %s", at, r.Tx, r.Kind)
	}
}
