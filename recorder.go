package outbox

import (
	"reflect"

	"github.com/outbox/outbox/internal/recording"
)

// Recorder lets a model record events. Embed it by value, and the GORM plugin enqueues
// them in the transaction that next writes the model's row.
//
// Like the model's fields, they outlast a failed write or a rollback, and go with the
// write that commits. If a retry records one of them again, it is sent once. To forget
// them, assign the zero Recorder. It is not safe for concurrent use.
type Recorder struct{ recorded }

type recorded = recording.Log[Event]

// Record records an event whose aggregate id is the row's primary key. The payload is
// encoded as JSON after the row is written: pass the model's own pointer to get its
// generated id, or a value to keep the state of this moment.
func (r *Recorder) Record(aggregateType, eventType string, payload any) {
	if recording.Of[Event](payload) == &r.recorded {
		// The model may be copied before it is written, and only the copy gets an id.
		recording.Add(&r.recorded, func(model any) (Event, error) {
			if reflect.TypeOf(model) != reflect.TypeOf(payload) {
				model = payload // It only embeds the model, or is a part of it.
			}
			return NewEvent(aggregateType, "", eventType, model)
		})
		return
	}
	r.RecordFunc(func() (Event, error) { return NewEvent(aggregateType, "", eventType, payload) })
}

// RecordFunc records an event that build makes after the row is written. An empty
// AggregateID becomes the row's primary key, and an error fails the write. Build is
// called again if the write is retried.
func (r *Recorder) RecordFunc(build func() (Event, error)) {
	recording.Add(&r.recorded, func(any) (Event, error) { return build() })
}

// Change is what a write did to a row.
type Change string

// The changes. A soft delete is Deleted.
const (
	Created Change = "created"
	Updated Change = "updated"
	Deleted Change = "deleted"
)

// Emitter is a model that derives its events from its state. The GORM plugin asks it
// after each write of its row, and enqueues the answer in the same transaction.
type Emitter interface {
	// OutboxEvents must not change the model, since the write may yet be rolled back. An
	// empty AggregateID becomes the row's primary key, and an error fails the write.
	OutboxEvents(change Change) ([]Event, error)
}
