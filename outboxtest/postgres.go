package outboxtest

import (
	"context"
	"testing"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// On looks at a real store, on which no forwarder may be running. It migrates the store,
// and sees its first [store.MaxQueryLimit] pending events. Drained events move to history.
func On(tb testing.TB, events *store.Store) *Outbox {
	tb.Helper()
	o := &Outbox{tb: tb, backing: inPostgres{tb.Context(), events}}
	o.must(events.Migrate(tb.Context()))
	return o
}

type inPostgres struct {
	ctx   context.Context
	store *store.Store
}

func (p inPostgres) pending() ([]store.StoredEvent, error) {
	earliestFirst := store.Filter{Since: time.Time{}.Add(time.Microsecond)}
	return p.store.Events(p.ctx, store.Query{Filter: earliestFirst, Status: store.Pending, Limit: store.MaxQueryLimit, WithPayloads: true})
}

func (p inPostgres) published(events []store.StoredEvent) error {
	var refs []driver.Ref
	for _, e := range events {
		refs = append(refs, driver.Ref{Sequence: e.Sequence, ID: e.ID})
	}
	return p.store.Source().Acknowledge(p.ctx, refs, true)
}
