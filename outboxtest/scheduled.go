package outboxtest

import (
	"slices"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/store"
)

// RequireScheduled returns the one scheduled event that matches want, and fails the test if none or several match.
//
// It compares as [Outbox.RequireEnqueued] does, and also the fields that are set in want's Schedule. At and After
// match to within a second, whichever of them the event was given. After is the delay that it was scheduled with,
// which [Outbox.Advance] does not shorten. The result's Schedule has At and Name.
func (o *Outbox) RequireScheduled(want outbox.Event) outbox.Event {
	o.tb.Helper()
	all, found := o.matchingScheduled(want)
	if len(found) != 1 {
		o.tb.Fatalf("outboxtest: %d scheduled events match, and one should:%s\nThese are scheduled:%s",
			len(found), describe(want), describe(all...))
		return outbox.Event{}
	}
	return found[0]
}

// RequireNotScheduled fails if any scheduled event matches, by the rules of [Outbox.RequireScheduled].
// The zero Event matches every event.
func (o *Outbox) RequireNotScheduled(unwanted outbox.Event) {
	o.tb.Helper()
	if _, found := o.matchingScheduled(unwanted); len(found) > 0 {
		o.tb.Fatalf("outboxtest: these events should not be scheduled:%s", describe(found...))
	}
}

// Advance lets time pass for the events that are scheduled now: each is brought forward by that much. Those that are
// then due join the other events, earliest first, and can no longer be cancelled. No clock changes, and no event
// comes due in any other way, so call Advance(0) for one whose time has really come.
func (o *Outbox) Advance(by time.Duration) {
	o.tb.Helper()
	o.must(o.storage.advance(by))
}

func (o *Outbox) matchingScheduled(want outbox.Event) (all, found []outbox.Event) {
	o.tb.Helper()
	waiting, err := o.storage.scheduled()
	o.must(err)
	for _, stored := range waiting {
		described := stored.Event()
		described.Schedule.After = stored.DeliverAt.Sub(stored.CreatedAt).Round(time.Second)
		all = append(all, described)
		if matches(stored.Event(), want) && hasSchedule(stored, want.Schedule) {
			found = append(found, stored.Event())
		}
	}
	return all, found
}

func hasSchedule(got store.StoredEvent, want outbox.Schedule) bool {
	isDueAt := func(at time.Time) bool { return got.DeliverAt.Sub(at).Abs() < time.Second }
	return equalIfSet(got.ScheduleName, want.Name) &&
		(want.At.IsZero() || isDueAt(want.At)) &&
		(want.After == 0 || isDueAt(got.CreatedAt.Add(want.After)))
}

// earliestFirst sorts scheduled events in place, and keeps the order of those that are due at the same time.
func earliestFirst(events []store.StoredEvent) []store.StoredEvent {
	slices.SortStableFunc(events, func(a, b store.StoredEvent) int { return a.DeliverAt.Compare(b.DeliverAt) })
	return events
}

// broughtForward returns a scheduled event as if it had been written earlier, and as a pending one if it is then due.
func broughtForward(event store.StoredEvent, by time.Duration, now time.Time) store.StoredEvent {
	event.CreatedAt, event.DeliverAt = event.CreatedAt.Add(-by), event.DeliverAt.Add(-by)
	if !event.DeliverAt.After(now) {
		event.Status, event.ScheduleName, event.DeliverAt, event.CreatedAt = "", "", time.Time{}, now
	}
	return event
}
