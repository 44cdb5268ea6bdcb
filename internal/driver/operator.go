package driver

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
)

// This file has the roles (parts of a [Driver]) behind an operator's commands. Package store has
// checked the schema and the caller's input before it calls them.

// Inspector is the role that looks at an outbox, and changes nothing.
type Inspector interface {
	// Now returns the database's time, by which events are stamped and aged.
	Now(ctx context.Context) (time.Time, error)
	// Events finds events in one snapshot, and returns them in any order. If more than the limit match,
	// it returns at least that many: the earliest if the selection has a Since, and otherwise the latest.
	// Scheduled events are found only by their status, ids or name, and it returns those that are due first.
	Events(ctx context.Context, lookup Lookup) ([]StoredEvent, error)
	// Walk takes one step through one set of rows, whose cost does not grow with the tables.
	Walk(ctx context.Context, step Step) (Stretch, error)
	// InboxRecords returns the records that the consumers' inboxes have of some events, in any order.
	InboxRecords(ctx context.Context, ids []uuid.UUID) ([]InboxRecord, error)
	// Overview gathers what a status report needs. Its cost must not grow with the backlog or the history.
	Overview(ctx context.Context) (Overview, error)
}

// DeadLetters is the role that acts on dead letters, which are events that are tried no more. It
// takes those that relays failed to publish or, if the selection names a consumer, those that this
// consumer failed to handle. Each method returns the number of events that it counted or changed.
//
// Naming events in [Selection.IDs] widens the choice, since some failures never end in a dead letter. A
// pending event then counts if it has failed and holds its key, which means that the later events of its
// topic and aggregate id wait for it. So does any message that a consumer has parked (stored for later).
type DeadLetters interface {
	CountDead(ctx context.Context, selection Selection) (int64, error)
	// DeadGroups counts the dead letters by consumer, topic and error, and returns the largest groups, largest first.
	DeadGroups(ctx context.Context, selection Selection, limit int) ([]DeadGroup, error)
	// RetryDead makes dead letters pending again, with no attempts used, and their keys due to be read again. It leaves
	// alone an event that becomes a dead letter during the call, since the operator has not seen that failure.
	RetryDead(ctx context.Context, selection Selection) (int64, error)
	// DiscardDead gives dead letters up, and makes their keys due. A relay's dead letters move to
	// history, and a consumer's stay parked until they are pruned.
	DiscardDead(ctx context.Context, selection Selection) (int64, error)
}

// History is the role that works on the events that were published or discarded.
type History interface {
	// PublishedIDs lists each selected event's id, once for each time that it was published, or returns [ErrTooMany].
	PublishedIDs(ctx context.Context, selection Selection, limit int) ([]uuid.UUID, error)
	// IDsToReplay lists the selected events, either published or discarded ones, each once and in their
	// original order. It leaves out those that have been erased, as Requeue does.
	// It may return [ErrTooMany] or [ErrReplayUnderWay].
	IDsToReplay(ctx context.Context, selection Selection, discarded bool, limit int) ([]uuid.UUID, error)
	// Requeue makes a copy of each event pending, in the given order and in one transaction, and returns
	// how many it found. A copy has a new sequence, but consumers see the original's, which is kept in
	// [Record.ReplayOf]. It may return [ErrReplayUnderWay].
	Requeue(ctx context.Context, ids []uuid.UUID) (int, error)
	// CountHistory counts the events that entered history before a time.
	CountHistory(ctx context.Context, before time.Time) (int64, error)
	// DeleteHistory deletes the events that entered history before a time. It works in short steps, passing over locked rows,
	// and returns their number. If export is not nil, it deletes an event only after export has written and flushed it.
	DeleteHistory(ctx context.Context, before time.Time, export Exporter) (int64, error)
}

var (
	// ErrTooMany means that more events match than the caller's limit.
	ErrTooMany = errors.New("outbox: too many events match")
	// ErrReplayUnderWay means that an event cannot be replayed, because a copy of it is pending or dead.
	ErrReplayUnderWay = errors.New("outbox: an earlier replay of some of these events is still waiting; " +
		"let it finish, and retry or discard its dead letters")
)

// Exporter takes the events that are about to be deleted from history.
type Exporter interface {
	Write(event StoredEvent) error
	// Flush returns once all that was written is stored.
	Flush() error
}

// AnyConsumer is a [Selection.Consumer] that matches every consumer.
const AnyConsumer = "*"

// Selection selects the events that match every field that is set.
type Selection struct {
	// Consumer selects among that consumer's parked messages, instead of the outbox's events.
	Consumer    string
	IDs         []uuid.UUID
	Topic       string
	Type        string
	AggregateID string
	// ScheduleName selects only the scheduled event of this name.
	ScheduleName string
	// Since and Until bound the time of enqueue, or of parking. Since is inclusive and Until is not.
	Since, Until time.Time
	// PublishedSince selects only events that entered history at or after this time.
	PublishedSince time.Time
	// LastError selects only events whose last error is exactly this.
	LastError string
	// FinishedAsOf selects only dead letters, and rows of history, that have been so since this time or earlier.
	FinishedAsOf time.Time
}

// DeadGroup has the fields of store.DeadGroup, which describes them.
type DeadGroup struct {
	Consumer, Topic, LastError string
	Count                      int64
	LatestAt                   time.Time
}

// InboxRecord is an inbox's record that its consumer has taken an event in. The consumer has handled the
// event, unless that is among its parked messages, or has been erased from those.
type InboxRecord struct {
	Consumer string
	ID       uuid.UUID
	// At is when the event was first handled or parked.
	At time.Time
}

// Lookup is a search for events.
type Lookup struct {
	Selection
	// Status, if set, selects events of that status only.
	Status EventStatus
	// Failing selects, whatever Status is, the pending events that have failed and hold their keys.
	Failing bool
	Limit   int
	// WithPayloads has payloads and headers read too.
	WithPayloads bool
}

// EventStatus is where an event is in its life.
type EventStatus string

// The statuses, with the same values as in package store.
const (
	Pending   EventStatus = "pending"
	Dead      EventStatus = "dead"
	Published EventStatus = "published"
	Discarded EventStatus = "discarded"
	// Replayed is the status of a replay's copy once that has been published.
	Replayed EventStatus = "replayed"
	// Scheduled is the status of an event that waits until it is due.
	Scheduled EventStatus = "scheduled"
)

// StoredEvent has the fields of store.StoredEvent, which describes them. The two
// are not one type, since Go's documentation does not show the fields of an alias.
type StoredEvent struct {
	Consumer                                string
	ID                                      uuid.UUID
	Sequence                                int64
	Status                                  EventStatus
	Topic, AggregateType, AggregateID, Type string
	SchemaVersion                           int
	ContentType                             string
	CreatedAt, FinishedAt, DeliverAt        time.Time
	ScheduleName                            string
	Erased                                  bool
	Attempts                                int
	LastError, TraceParent, TraceState      string
	Headers                                 map[string]string
	Payload                                 string
	PayloadBinary                           []byte
}
