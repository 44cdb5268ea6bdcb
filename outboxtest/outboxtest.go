// Package outboxtest checks, in a service's own tests, which events its code enqueues.
//
// An [Outbox] can look at a real store ([On]), stand in for PostgreSQL under GORM
// ([OnGORM]) or in memory ([InMemory]), or show what a model has recorded ([Recorded]).
// Its methods end the test on a failure, so call them from the test's goroutine.
package outboxtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// Outbox is a test's view of the events that are committed and not yet drained.
type Outbox struct {
	tb      testing.TB
	backing backing
}

type backing interface {
	pending() ([]store.StoredEvent, error)
	published([]store.StoredEvent) error
}

func (o *Outbox) must(err error) {
	o.tb.Helper()
	if err != nil {
		o.tb.Fatalf("outboxtest: %v", err)
	}
}

func (o *Outbox) pending() []store.StoredEvent {
	o.tb.Helper()
	stored, err := o.backing.pending()
	o.must(err)
	return stored
}

// Events returns the events in order, with their defaults filled in.
func (o *Outbox) Events() (events []outbox.Event) {
	o.tb.Helper()
	for _, stored := range o.pending() {
		events = append(events, stored.Event())
	}
	return events
}

// RequireEnqueued returns the one event that matches, and fails if there is none or more.
//
// Only the fields that are set in want count. Of Headers only those named count, and JSON
// payloads may differ in spacing and the order of fields.
func (o *Outbox) RequireEnqueued(want outbox.Event) outbox.Event {
	o.tb.Helper()
	all, found := o.matching(want)
	if len(found) != 1 {
		o.tb.Fatalf("outboxtest: %d events match, and one should:%s\nThe outbox holds:%s", len(found), describe(want), describe(all...))
		return outbox.Event{}
	}
	return found[0]
}

// RequireNotEnqueued fails if any event matches, as for [Outbox.RequireEnqueued]. The zero Event matches all.
func (o *Outbox) RequireNotEnqueued(unwanted outbox.Event) {
	o.tb.Helper()
	if _, found := o.matching(unwanted); len(found) > 0 {
		o.tb.Fatalf("outboxtest: these events should not have been enqueued:%s", describe(found...))
	}
}

// Drain takes all events out, and returns them in order as a consumer would get them.
func (o *Outbox) Drain() (messages []*message.Message) {
	o.tb.Helper()
	o.drain(500, func(_ string, msg *message.Message) error {
		messages = append(messages, msg)
		return nil
	})
	return messages
}

// DrainTo passes each event to handle, in order and before it returns, and then those
// that handle has enqueued. An error fails the test, and leaves the event pending.
func (o *Outbox) DrainTo(handle func(topic string, msg *message.Message) error) {
	o.tb.Helper()
	o.drain(1, handle)
}

// drain marks events as published a step at a time.
func (o *Outbox) drain(step int, handle func(topic string, msg *message.Message) error) {
	o.tb.Helper()
	for batch := o.pending(); len(batch) > 0; batch = o.pending() {
		for events := range slices.Chunk(batch, step) {
			for _, e := range events {
				m := o.message(e)
				if err := handle(m.Topic, m.Message); err != nil {
					o.must(fmt.Errorf("handle %s of %q: %w", e.Type, e.AggregateID, err))
				}
			}
			o.must(o.backing.published(events))
		}
	}
}

func (o *Outbox) message(e store.StoredEvent) transports.Message {
	o.tb.Helper()
	headers, err := json.Marshal(e.Headers)
	o.must(err)
	m, err := wire.Message(&driver.Record{
		Ref: driver.Ref{Sequence: e.Sequence, ID: e.ID}, Key: driver.Key{Topic: e.Topic, AggregateID: e.AggregateID},
		AggregateType: e.AggregateType, Type: e.Type, ContentType: e.ContentType, SchemaVersion: e.SchemaVersion, Payload: e.Event().Payload,
		Headers: headers, TraceParent: e.TraceParent, TraceState: e.TraceState, CreatedAt: e.CreatedAt,
	}, "")
	o.must(err)
	m.Message.SetContext(o.tb.Context())
	return m
}

func (o *Outbox) matching(want outbox.Event) (all, found []outbox.Event) {
	o.tb.Helper()
	all = o.Events()
	return all, slices.DeleteFunc(slices.Clone(all), func(got outbox.Event) bool { return !matches(got, want) })
}

func matches(got, want outbox.Event) bool {
	for name, value := range want.Headers {
		if actual, set := got.Headers[name]; !set || actual != value {
			return false
		}
	}
	return agrees(got.ID, want.ID) && agrees(got.AggregateType, want.AggregateType) && agrees(got.AggregateID, want.AggregateID) &&
		agrees(got.Type, want.Type) && agrees(got.Topic, want.Topic) && agrees(got.ContentType, want.ContentType) &&
		agrees(got.SchemaVersion, want.SchemaVersion) &&
		(want.Payload == nil || bytes.Equal(got.Payload, want.Payload) || got.IsJSON() && sameJSON(got.Payload, want.Payload))
}

func agrees[T comparable](got, want T) bool { return got == cmp.Or(want, got) }

func sameJSON(a, b []byte) bool {
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber() // As floats, large ids would be taken for one another.
		_ = decoder.Decode(&value)
		return value
	}
	return json.Valid(a) && json.Valid(b) && reflect.DeepEqual(decode(a), decode(b))
}

func describe(events ...outbox.Event) string {
	var text strings.Builder
	for _, e := range events {
		text.WriteString("\n ")
		for _, field := range [][2]string{
			{"topic", e.Topic}, {"aggregate type", e.AggregateType}, {"aggregate id", e.AggregateID}, {"type", e.Type}, {"payload", string(e.Payload)},
		} {
			if field[1] != "" {
				fmt.Fprintf(&text, " %s %#.300q", field[0], field[1])
			}
		}
		if len(e.Headers) > 0 {
			fmt.Fprintf(&text, " headers %q", e.Headers)
		}
		if e.SchemaVersion != 0 {
			fmt.Fprint(&text, " version ", e.SchemaVersion)
		}
		if e.ID != uuid.Nil {
			fmt.Fprint(&text, " id ", e.ID)
		}
	}
	return cmp.Or(text.String(), " nothing")
}
