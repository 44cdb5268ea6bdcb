// Package outboxtest checks, in a service's own tests, which events its code enqueues.
//
// An [Outbox] can look at a real store ([On]), stand in for PostgreSQL under GORM
// ([OnGORM]) or in memory ([InMemory]), or show what a model has recorded ([Recorded]).
// Its methods end the test on a failure, so call them from the test's goroutine.
package outboxtest

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// Outbox is a test's view of the events that are committed and not yet drained, that is, taken out by
// [Outbox.Drain] or [Outbox.DrainTo]. Scheduled events are apart from those, until [Outbox.Advance] makes them due.
type Outbox struct {
	tb      testing.TB
	storage storage
}

// storage is where an Outbox's events are kept: in a real store, in a test's SQLite database or in memory.
type storage interface {
	// pending returns the events that have not been drained, in order.
	pending() ([]store.StoredEvent, error)
	// markPublished removes events, so that pending does not return them again. It is given one or more
	// consecutive events that pending returned.
	markPublished([]store.StoredEvent) error
	// scheduled returns the events that wait until they are due, earliest first.
	scheduled() ([]store.StoredEvent, error)
	// advance brings the scheduled events forward, and makes those pending that are then due.
	advance(by time.Duration) error
}

// must ends the test if there is an error.
func (o *Outbox) must(err error) {
	o.tb.Helper()
	if err != nil {
		o.tb.Fatalf("outboxtest: %v", err)
	}
}

func (o *Outbox) pending() []store.StoredEvent {
	o.tb.Helper()
	stored, err := o.storage.pending()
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

// RequireEnqueued returns the one event that matches want, and fails the test if none or several match.
//
// Only the fields that are set in want are compared, and only the headers that it names.
// JSON payloads may differ in spacing and in the order of their fields.
func (o *Outbox) RequireEnqueued(want outbox.Event) outbox.Event {
	o.tb.Helper()
	all, found := o.matching(want)
	if len(found) != 1 {
		hint := ""
		if _, scheduled := o.matchingScheduled(want); len(scheduled) > 0 {
			hint = "\nThese match, and are scheduled; Advance makes them due:" + describe(scheduled...)
		}
		o.tb.Fatalf("outboxtest: %d events match, and one should:%s\nThe outbox holds:%s%s",
			len(found), describe(want), describe(all...), hint)
		return outbox.Event{}
	}
	return found[0]
}

// RequireNotEnqueued fails if any event matches, by the rules of [Outbox.RequireEnqueued].
// The zero Event matches every event.
func (o *Outbox) RequireNotEnqueued(unwanted outbox.Event) {
	o.tb.Helper()
	if _, found := o.matching(unwanted); len(found) > 0 {
		o.tb.Fatalf("outboxtest: these events should not have been enqueued:%s", describe(found...))
	}
}

// Drain takes all events out, and returns them in order as a consumer would get them.
func (o *Outbox) Drain() (messages []*message.Message) {
	o.tb.Helper()
	const chunkSize = 500
	o.drain(chunkSize, func(_ string, msg *message.Message) error {
		messages = append(messages, msg)
		return nil
	})
	return messages
}

// DrainTo passes each event to handle, in order, and then any events that handle has enqueued.
// It returns when none is left. An error from handle fails the test, and leaves the event pending.
func (o *Outbox) DrainTo(handle func(topic string, msg *message.Message) error) {
	o.tb.Helper()
	o.drain(1, handle)
}

// drain passes events to handle until none is pending. It marks them as published in chunks,
// so an error from handle leaves the whole of its chunk pending.
func (o *Outbox) drain(chunkSize int, handle func(topic string, msg *message.Message) error) {
	o.tb.Helper()
	for batch := o.pending(); len(batch) > 0; batch = o.pending() {
		for events := range slices.Chunk(batch, chunkSize) {
			for _, e := range events {
				m := o.message(e)
				if err := handle(m.Topic, m.Message); err != nil {
					o.must(fmt.Errorf("handle %s of %q: %w", e.Type, e.AggregateID, err))
				}
			}
			o.must(o.storage.markPublished(events))
		}
	}
}

// message returns an event as a forwarder would publish it, with no topic prefix.
func (o *Outbox) message(e store.StoredEvent) transports.Message {
	o.tb.Helper()
	headers, err := json.Marshal(e.Headers)
	o.must(err)
	m, err := wire.Message(&driver.Record{
		Ref:           driver.Ref{Sequence: e.Sequence, ID: e.ID},
		Key:           driver.Key{Topic: e.Topic, AggregateID: e.AggregateID},
		AggregateType: e.AggregateType,
		Type:          e.Type,
		ContentType:   e.ContentType,
		SchemaVersion: e.SchemaVersion,
		Payload:       e.Event().Payload,
		Headers:       headers,
		TraceParent:   e.TraceParent,
		TraceState:    e.TraceState,
		CreatedAt:     e.CreatedAt,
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
