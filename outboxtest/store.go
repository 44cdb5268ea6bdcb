package outboxtest

import (
	"context"
	"testing"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// On returns a view of a real store, on which no forwarder may be running, since a forwarder would publish and remove the
// events before the test saw them. It migrates the store first. The view shows the first [store.MaxQueryLimit] pending
// events, and moves the events that the test takes out with Drain or DrainTo to the store's history of published events.
func On(tb testing.TB, events *store.Store) *Outbox {
	tb.Helper()
	o := &Outbox{tb: tb, storage: realStore{tb.Context(), events}}
	o.must(events.Migrate(tb.Context()))
	return o
}

// realStore is the storage behind [On].
type realStore struct {
	ctx   context.Context
	store *store.Store
}

func (s realStore) pending() ([]store.StoredEvent, error) {
	// A query with no Since lists the latest events. To get the earliest, set Since to a time before every event.
	earliestFirst := store.Filter{Since: time.Time{}.Add(time.Microsecond)}
	query := store.Query{Filter: earliestFirst, Status: store.Pending, Limit: store.MaxQueryLimit, WithPayloads: true}
	return s.store.Events(s.ctx, query)
}

func (s realStore) markPublished(events []store.StoredEvent) error {
	var refs []driver.Ref
	for _, e := range events {
		refs = append(refs, driver.Ref{Sequence: e.Sequence, ID: e.ID})
	}
	const keepHistory = true
	return s.store.Source().Acknowledge(s.ctx, refs, keepHistory)
}

func (s realStore) scheduled() ([]store.StoredEvent, error) {
	return s.store.Events(s.ctx, store.Query{Status: store.Scheduled, Limit: store.MaxQueryLimit, WithPayloads: true})
}

func (s realStore) advance(by time.Duration) error {
	database := driver.Of(s.store)
	err := database.BringForward(s.ctx, by)
	for batch := (driver.DueBatch{More: true}); batch.More && err == nil; {
		batch, err = database.EnqueueDue(s.ctx)
	}
	return err
}
