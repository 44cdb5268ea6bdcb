package driver

import (
	"cmp"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
)

// Key is the unit of order: the events of one key are published in the order of their sequences.
type Key struct {
	Topic       string
	AggregateID string
}

// Ref names an event. The sequence alone would not: a database can hand one out
// again after a crash.
type Ref struct {
	Sequence int64
	ID       uuid.UUID
}

// Record is a pending event, as a relay reads it.
type Record struct {
	Ref
	Key
	Shard int
	// Size is what the event counts against [Limits.Bytes]: the bytes of its payload, headers and aggregate id.
	Size int

	AggregateType string
	Type          string
	ContentType   string
	SchemaVersion int
	Payload       []byte
	// Headers is a JSON object of strings, or nil.
	Headers     []byte
	TraceParent string
	TraceState  string
	CreatedAt   time.Time
	// QueuedAt is when the event began to wait: CreatedAt or, for a replay (a past event's copy), when the replay was asked for.
	QueuedAt time.Time
	// ReplayOf is the original's sequence if this is a replay, and otherwise 0.
	ReplayOf int64
	// Attempts counts the failures so far that the event was to blame for.
	Attempts int
}

// Complete fills in the fields that depend on several of a row's columns. The caller has put the JSON
// payload, or nil, in Payload, and passes the other columns as they are stored, with zero for null.
func (r *Record) Complete(binary []byte, contentType string, replayOf int64, replayedAt time.Time) {
	r.ReplayOf, r.QueuedAt = replayOf, cmp.Or(replayedAt, r.CreatedAt)
	r.ContentType = cmp.Or(contentType, outbox.ContentTypeJSON)
	if r.Payload == nil {
		r.Payload, r.ContentType = binary, cmp.Or(contentType, BinaryContentType)
	}
}

// BinaryContentType is the content type of a binary payload that names none.
const BinaryContentType = "application/octet-stream"
