package outbox

import (
	"reflect"

	"github.com/outbox/outbox/internal/recording"
)

// Recorder lets a model record events. Embed it by value, and the GORM plugin enqueues
// them in the transaction that next writes the model's row.
//
// Like the model's fields, recorded events outlast a failed write or a rollback, and are enqueued by the
// write that finally commits. If a retry records an event again, the event is sent once. To forget a
// model's events, assign the zero Recorder. A Recorder is not safe for concurrent use.
type Recorder struct{ recorded }

// recorded is an alias so that the embedded field is unexported. The log, which is the list of recorded events,
// is embedded, and not a named field, so that package recording can find it in any model that embeds a Recorder.
type recorded = recording.Log[Event]

// Record records an event whose aggregate id is the row's primary key. The payload is
// encoded as JSON after the row is written: pass the model's own pointer to get its
// generated id, or a value to keep the state of this moment.
func (r *Recorder) Record(aggregateType, eventType string, payload any) {
	payloadHoldsRecorder := recording.Of[Event](payload) == &r.recorded
	if !payloadHoldsRecorder {
		r.RecordFunc(func() (Event, error) { return NewEvent(aggregateType, "", eventType, payload) })
		return
	}
	recording.Add(&r.recorded, func(written any) (Event, error) {
		if reflect.TypeOf(written) != reflect.TypeOf(payload) {
			// The payload is not the model, but a struct that embeds the model or that the model embeds.
			return NewEvent(aggregateType, "", eventType, payload)
		}
		// The payload is the model. Encode the struct that was written: it may be a copy
		// of the payload, as after append(orders, *order), and only the copy gets a generated id.
		return NewEvent(aggregateType, "", eventType, written)
	})
}

// RecordFunc records an event that build makes after the row is written. An empty
// AggregateID becomes the row's primary key, and an error from build fails the write.
// If the write is retried, build is called again. To schedule the event, have build set [Event.Schedule].
func (r *Recorder) RecordFunc(build func() (Event, error)) {
	recording.Add(&r.recorded, func(any) (Event, error) { return build() })
}

// Change is what a write did to a row: it created, updated or deleted the row.
type Change string

// The changes that an [Emitter] is told of. A soft delete counts as Deleted.
const (
	Created Change = "created"
	Updated Change = "updated"
	Deleted Change = "deleted"
)

// Emitter is a model that derives its events from its state. The GORM plugin calls OutboxEvents
// after each write of the model's row, and enqueues the result in the same transaction.
type Emitter interface {
	// OutboxEvents must not change the model, since the write may yet be rolled back. An
	// empty AggregateID becomes the row's primary key, and an error fails the write.
	OutboxEvents(change Change) ([]Event, error)
}
