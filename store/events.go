package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// EventStatus is where an event is in its life.
type EventStatus string

// The values of the status column of the outbox_log view.
const (
	Pending   EventStatus = "pending"
	Dead      EventStatus = "dead"
	Published EventStatus = "published"
	Discarded EventStatus = "discarded"
	// Replayed is the status of a published copy that [Store.Replay] made. The original event is listed separately.
	Replayed EventStatus = "replayed"
	// Scheduled is the status of an event that waits until it is due. The view does not show such events.
	Scheduled EventStatus = "scheduled"
)

func (s EventStatus) check() error {
	if !slices.Contains([]EventStatus{"", Pending, Dead, Published, Discarded, Replayed, Scheduled}, s) {
		return fmt.Errorf("outbox: the status %q is unknown; use pending, dead, published, discarded, replayed or scheduled", s)
	}
	return nil
}

// StoredEvent is an event as the tables hold it. Its JSON form is a line of an export by [Store.Prune].
type StoredEvent struct {
	// Consumer names the consumer whose inbox has parked this message (stored it for later). It is empty for an outbox's event.
	Consumer string    `json:"consumer,omitempty"`
	ID       uuid.UUID `json:"id"`
	// Sequence is the value of the event's sequence header, or a parked message's place in its inbox.
	Sequence      int64       `json:"sequence"`
	Status        EventStatus `json:"status"`
	Topic         string      `json:"topic"`
	AggregateType string      `json:"aggregate_type"`
	AggregateID   string      `json:"aggregate_id"`
	Type          string      `json:"event_type"`
	SchemaVersion int         `json:"schema_version"`
	ContentType   string      `json:"content_type"`
	CreatedAt     time.Time   `json:"created_at"`
	// FinishedAt is when it was published, was discarded or became a dead letter.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// DeliverAt and ScheduleName are set while the event is [Scheduled]. It then has no Sequence.
	DeliverAt    time.Time `json:"deliver_at,omitzero"`
	ScheduleName string    `json:"schedule_name,omitempty"`
	// Erased is true if [Store.Erase] has removed the event's payload, headers and error.
	Erased bool `json:"erased,omitempty"`
	// Attempts counts the failures that the event itself caused, which a broker's outage is not. An operator's retry resets it.
	Attempts    int    `json:"attempts"`
	LastError   string `json:"last_error,omitempty"`
	TraceParent string `json:"traceparent,omitempty"`
	TraceState  string `json:"tracestate,omitempty"`

	// Headers and the payload are filled in only with [Query.WithPayloads], and in an export. An event has
	// either Payload, which is JSON in a string so that an export keeps its bytes, or PayloadBinary.
	Headers       map[string]string `json:"headers,omitempty"`
	Payload       string            `json:"payload,omitempty"`
	PayloadBinary []byte            `json:"payload_binary,omitzero"`
}

func storedEvent(e driver.StoredEvent) StoredEvent {
	return StoredEvent{
		Consumer: e.Consumer, ID: e.ID, Sequence: e.Sequence, Status: EventStatus(e.Status),
		Topic: e.Topic, AggregateType: e.AggregateType, AggregateID: e.AggregateID, Type: e.Type,
		SchemaVersion: e.SchemaVersion, ContentType: e.ContentType, CreatedAt: e.CreatedAt, FinishedAt: e.FinishedAt,
		DeliverAt: e.DeliverAt, ScheduleName: e.ScheduleName, Erased: e.Erased,
		Attempts: e.Attempts, LastError: e.LastError, TraceParent: e.TraceParent, TraceState: e.TraceState,
		Headers: e.Headers, Payload: e.Payload, PayloadBinary: e.PayloadBinary,
	}
}

// Event returns the event as it was enqueued, if it was read with [Query.WithPayloads].
func (e StoredEvent) Event() outbox.Event {
	event := outbox.Event{
		ID: e.ID, AggregateType: e.AggregateType, AggregateID: e.AggregateID, Type: e.Type, Topic: e.Topic,
		Payload: e.PayloadBinary, ContentType: e.ContentType, SchemaVersion: e.SchemaVersion, Headers: e.Headers,
		Schedule: outbox.Schedule{At: e.DeliverAt, Name: e.ScheduleName},
	}
	if e.Payload != "" {
		event.Payload = []byte(e.Payload)
	}
	return event
}

// Limits on [Query.Limit].
const (
	DefaultQueryLimit = 50
	MaxQueryLimit     = 100_000
)

// Query is a look-up of events.
type Query struct {
	Filter
	// Status narrows it to one status, if set.
	Status EventStatus
	// Failing selects the pending events that have failed, and so hold up the later events of their
	// topic and aggregate id. Status is then ignored.
	Failing bool
	// Limit is the most events to return: the earliest if Since is set, else the latest.
	Limit int
	// WithPayloads also reads payloads and headers.
	WithPayloads bool
}

// Events looks events up, and returns them in the order of their sequence. Look-ups
// by id, aggregate id or start time use an index; others may read the whole history.
//
// Scheduled events are found only by the status [Scheduled], by id or by name. They come last, earliest due first.
func (s *Store) Events(ctx context.Context, query Query) ([]StoredEvent, error) {
	limit := cmp.Or(query.Limit, DefaultQueryLimit)
	if limit < 0 || limit > MaxQueryLimit {
		return nil, fmt.Errorf("outbox: the limit is %d; use 1 to %d", limit, MaxQueryLimit)
	}
	if err := query.Status.check(); err != nil {
		return nil, err
	}
	selection, err := s.resolve(ctx, query.Filter)
	if err != nil {
		return nil, err
	}
	found, err := s.db.Events(ctx, driver.Lookup{
		Selection: selection, Status: driver.EventStatus(query.Status), Failing: query.Failing,
		Limit: limit, WithPayloads: query.WithPayloads,
	})
	if err != nil {
		return nil, err
	}
	events := convertEach(found, storedEvent)
	// A replay has its original's sequence, and comes after it.
	slices.SortStableFunc(events, func(a, b StoredEvent) int {
		return cmp.Or(a.DeliverAt.Compare(b.DeliverAt), cmp.Compare(a.Sequence, b.Sequence), a.FinishedAt.Compare(b.FinishedAt))
	})
	if selection.Since.IsZero() {
		return events[max(0, len(events)-limit):], nil
	}
	return events[:min(len(events), limit)], nil
}

// convertEach never returns nil, so that an empty result is [] in JSON.
func convertEach[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, element := range list {
		converted[i] = convert(element)
	}
	return converted
}
