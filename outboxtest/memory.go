package outboxtest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/recording"
	"github.com/outbox/outbox/store"
)

// Memory has the enqueue and cancel methods of a [store.Store], for code that takes its store through an interface.
// The methods ignore their transaction, which may be nil, so a rollback removes no event.
type Memory struct {
	*Outbox
	events *eventList
}

// InMemory returns an empty outbox that needs no database.
func InMemory(tb testing.TB) *Memory {
	events := &eventList{}
	return &Memory{Outbox: &Outbox{tb: tb, storage: events}, events: events}
}

// Enqueue adds the events if all are valid. It is safe for concurrent use.
func (m *Memory) Enqueue(ctx context.Context, _ pgx.Tx, events ...outbox.Event) error {
	return m.EnqueueSQL(ctx, nil, events...)
}

// EnqueueSQL is [Memory.Enqueue] for database/sql.
func (m *Memory) EnqueueSQL(_ context.Context, _ store.SQLTx, events ...outbox.Event) error {
	if err := validate(events); err != nil {
		return err
	}
	m.events.add(events...)
	return nil
}

// Cancel removes the scheduled event of a name, and reports whether there was one. It is safe for concurrent use.
func (m *Memory) Cancel(ctx context.Context, _ pgx.Tx, name string) (inTime bool, _ error) {
	return m.CancelSQL(ctx, nil, name)
}

// CancelSQL is [Memory.Cancel] for database/sql.
func (m *Memory) CancelSQL(_ context.Context, _ store.SQLTx, name string) (inTime bool, _ error) {
	if err := driver.CheckScheduleName(name); err != nil {
		return false, err
	}
	m.events.mu.Lock()
	defer m.events.mu.Unlock()
	return m.events.cancel(name), nil
}

// Recorded returns an [Outbox] that holds the events that a model has recorded so far and that are not known to be committed.
// Pass a pointer to a struct that embeds [outbox.Recorder]. An aggregate id that would come from the primary key is empty.
func Recorded[Model any](tb testing.TB, model *Model) *Outbox {
	tb.Helper()
	memory := InMemory(tb)
	log := recording.Of[outbox.Event](model)
	if log == nil {
		memory.must(fmt.Errorf("this %T is nil, or does not embed outbox.Recorder", model))
	}
	for _, entry := range recording.OldestFirst(log) {
		event, err := entry.Build(model)
		memory.must(err)
		memory.events.add(event)
	}
	return memory.Outbox
}

func validate(events []outbox.Event) error {
	for _, event := range events {
		if err := event.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// asStored returns a copy of an event with the defaults that a real store would fill in, but no sequence number.
func asStored(e outbox.Event) store.StoredEvent {
	stored := store.StoredEvent{
		ID:            cmp.Or(e.ID, uuid.Must(uuid.NewV7())),
		Topic:         e.Destination(),
		AggregateType: e.AggregateType,
		AggregateID:   e.AggregateID,
		Type:          e.Type,
		SchemaVersion: cmp.Or(e.SchemaVersion, 1),
		ContentType:   cmp.Or(e.ContentType, outbox.ContentTypeJSON),
		CreatedAt:     time.Now(),
		Headers:       maps.Clone(e.Headers),
		PayloadBinary: bytes.Clone(e.Payload),
	}
	if !e.Schedule.IsZero() {
		stored.Status, stored.ScheduleName, stored.DeliverAt = store.Scheduled, e.Schedule.Name, e.Schedule.At
		if stored.DeliverAt.IsZero() {
			stored.DeliverAt = stored.CreatedAt.Add(e.Schedule.After)
		}
	}
	return stored
}

// eventList is the storage behind [InMemory]. It is safe for concurrent use.
type eventList struct {
	mu     sync.Mutex
	events []store.StoredEvent
	// waiting has the scheduled events, earliest first.
	waiting []store.StoredEvent
	// sequence is the sequence number of the last event added.
	sequence int64
}

func (l *eventList) add(events ...outbox.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range events {
		l.put(asStored(event))
	}
}

// put adds a pending or a scheduled event. The caller holds the mutex.
func (l *eventList) put(event store.StoredEvent) {
	if event.Status != store.Scheduled {
		l.sequence++
		event.Sequence = l.sequence
		l.events = append(l.events, event)
		return
	}
	if event.ScheduleName != "" {
		l.cancel(event.ScheduleName)
	}
	l.waiting = earliestFirst(append(l.waiting, event))
}

// cancel removes the scheduled event of a name, and reports whether there was one. The caller holds the mutex.
func (l *eventList) cancel(name string) bool {
	before := len(l.waiting)
	l.waiting = slices.DeleteFunc(l.waiting, func(e store.StoredEvent) bool { return e.ScheduleName == name })
	return len(l.waiting) < before
}

func (l *eventList) scheduled() ([]store.StoredEvent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.waiting), nil
}

func (l *eventList) advance(by time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, now := l.waiting, time.Now()
	l.waiting = nil
	for _, event := range waiting {
		l.put(broughtForward(event, by, now))
	}
	return nil
}

func (l *eventList) pending() ([]store.StoredEvent, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events), nil
}

func (l *eventList) markPublished(published []store.StoredEvent) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	first, last := published[0].Sequence, published[len(published)-1].Sequence
	l.events = slices.DeleteFunc(l.events, func(e store.StoredEvent) bool { return first <= e.Sequence && e.Sequence <= last })
	return nil
}
