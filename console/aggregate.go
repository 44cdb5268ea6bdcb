package console

import (
	"context"
	"slices"

	"github.com/outbox/outbox/internal/paging"
	"github.com/outbox/outbox/store"
)

// timelineLength is how many of an aggregate's latest events its page shows.
const timelineLength = 100

type aggregatePage struct {
	ID string
	// Blockers are the events that hold others up, at the relays or at a consumer. They may be older than the timeline.
	Blockers []blocker
	Timeline []moment
	IsCut    bool
	Unread   []string
	AllLink  string
	// ScheduledLink is set if there may be scheduled events that the timeline lacks.
	ScheduledLink string
}

// moment is one event on a timeline.
type moment struct {
	Event    store.StoredEvent
	Link     string
	Relayed  fate
	Consumed []fate
}

// State is that of a consumer which has not got the event through, or else the relays'.
func (m moment) State() state {
	for _, f := range m.Consumed {
		if f.State != handled && f.State != unseen && f.State != erased {
			return f.State
		}
	}
	return m.Relayed.State
}

func (v *visit) aggregate(ctx context.Context) error {
	id := v.query.Get("id")
	if id == "" {
		return v.redirect(v.link("events", nil))
	}
	filter := store.Filter{AggregateID: id}
	events, err := v.watcher.store.Events(ctx, store.Query{Filter: filter, Limit: timelineLength})
	if err != nil {
		return err
	}
	body := aggregatePage{ID: id, IsCut: len(events) == timelineLength, AllLink: v.link("events", nil, "aggregate", id)}
	upcoming, mayBeMore, err := v.firstScheduled(ctx, filter)
	if err != nil {
		return err
	}
	events = append(events, upcoming...)
	if mayBeMore {
		body.ScheduledLink = v.link("scheduled", nil, "aggregate", id)
	}
	if body.Blockers, err = v.blockersOf(ctx, 0, "", id); err != nil {
		return err
	}
	consumed := v.readConsumerFates(ctx, events)
	for _, event := range events {
		body.Timeline = append(body.Timeline,
			moment{event, v.eventLink(event.ID), v.fateOf(0, event, body.Blockers), consumed.byEvent[event.ID]})
	}
	body.Blockers, body.Unread = slices.Concat(body.Blockers, consumed.blockers), consumed.Unread
	return render(v, view{template: "aggregate", title: "Aggregate " + id, isLive: true}, body)
}

// firstScheduled finds the events by paging, which takes a bounded time although they have no index on the aggregate.
func (v *visit) firstScheduled(ctx context.Context, filter store.Filter) (_ []store.StoredEvent, mayBeMore bool, _ error) {
	page, err := paging.Read(ctx, v.watcher.store, paging.Query{Filter: filter, Status: store.Scheduled})
	if err != nil || len(page.Events) == 0 {
		return nil, page.Next != "", err
	}
	for _, event := range page.Events {
		filter.IDs = append(filter.IDs, event.ID)
	}
	events, err := v.watcher.store.Events(ctx, store.Query{Filter: filter, Status: store.Scheduled, Limit: paging.Size})
	return events, page.Next != "", err
}
