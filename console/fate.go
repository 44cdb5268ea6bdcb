package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// This file works out what the relays and each consumer have done with the events of one aggregate.

// inboxTimeout keeps a consumers' database that hangs from holding up the rest of a page.
const inboxTimeout = 3 * time.Second

// state is a word for how far an event has got. The store's statuses are states too, and the style sheet has a colour for each.
type state string

const (
	// held waits behind an event of its key that has failed. retrying has failed itself, and will be tried again.
	held     state = "held"
	retrying state = "retrying"
	// The rest are only a consumer's.
	handled state = "handled"
	inHand  state = "in hand"
	unseen  state = "no record"
	// erased was taken in, and erasing has since removed the trace that it would have left had it not been handled.
	erased state = "erased"
)

// fate is what the relays, or one consumer, have done with an event.
type fate struct {
	// Consumer is empty for the relays.
	Consumer string
	State    state
	// At is when it came to that, or zero. For an event that was handled, it is when the consumer first took it in.
	At       time.Time
	Attempts int
	Error    string
	// Behind is what it is held behind.
	Behind  *blocker
	Buttons []button
}

// blocker is an event that has failed, and so holds up the later ones of its topic and aggregate.
type blocker struct {
	store.StoredEvent
	Link    string
	Buttons []button
}

// blockersOf returns an aggregate's dead and failing events: the relays', or with a consumer those in a place's inboxes.
func (v *visit) blockersOf(ctx context.Context, place int, consumer, aggregateID string) (blockers []blocker, _ error) {
	// With a start, the store returns the earliest.
	filter := store.Filter{Consumer: consumer, AggregateID: aggregateID, Since: time.Unix(0, 0)}
	for _, query := range []store.Query{{Filter: filter, Status: store.Dead}, {Filter: filter, Failing: true}} {
		found, err := v.places()[place].store.Events(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, event := range found {
			blockers = append(blockers, blocker{event, v.eventLink(event.ID), v.buttonsFor(place, event, retry, discard)})
		}
	}
	return blockers, nil
}

func (v *visit) buttonsFor(place int, event store.StoredEvent, actions ...action) []button {
	its := with(nil, "id", event.ID.String(), "status", string(event.Status),
		"consumer", event.Consumer, "in", placeParameter(place))
	return v.buttons(its, actions...)
}

// fateOf describes a row of the outbox, or a message that a consumer has parked.
func (v *visit) fateOf(place int, event store.StoredEvent, blockers []blocker) fate {
	f := fate{
		Consumer: event.Consumer, State: state(event.Status), At: cmp.Or(event.FinishedAt, event.DeliverAt),
		Attempts: event.Attempts, Error: event.LastError,
	}
	sharesKey := func(b blocker) bool { return b.Consumer == event.Consumer && b.Topic == event.Topic }
	isItself := func(b blocker) bool { return sharesKey(b) && b.ID == event.ID }
	switch first := slices.IndexFunc(blockers, sharesKey); {
	case event.Status == store.Dead:
		f.Buttons = v.buttonsFor(place, event, retry, discard)
	case event.Status == store.Scheduled:
		f.Buttons = v.buttonsFor(place, event, cancelScheduled)
	case event.Status == store.Discarded && event.Consumer != "":
		f.Buttons = v.buttonsFor(place, event, retry)
	case event.Status != store.Pending:
	case slices.ContainsFunc(blockers, isItself):
		f.State, f.Buttons = retrying, v.buttonsFor(place, event, retry, discard)
	case first >= 0:
		f.State, f.Behind = held, &blockers[first]
	}
	return f
}

// consumerFates is what the consumers have done with some events.
type consumerFates struct {
	byEvent  map[uuid.UUID][]fate
	blockers []blocker
	// Unread has the errors of the databases that could not be read.
	Unread []string
}

// readConsumerFates takes events of one aggregate. A database that fails is noted, and the others are still shown.
func (v *visit) readConsumerFates(ctx context.Context, events []store.StoredEvent) consumerFates {
	all := consumerFates{byEvent: map[uuid.UUID][]fate{}}
	if len(events) == 0 {
		return all
	}
	for place := range v.places() {
		if err := v.readPlace(ctx, place, events, &all); err != nil {
			all.Unread = append(all.Unread, errorText(err))
			continue
		}
		v.addUnseen(place, events, &all)
	}
	for _, fates := range all.byEvent {
		slices.SortStableFunc(fates, func(a, b fate) int { return cmp.Compare(a.Consumer, b.Consumer) })
	}
	return all
}

func (v *visit) readPlace(ctx context.Context, place int, events []store.StoredEvent, all *consumerFates) error {
	ctx, cancel := context.WithTimeout(ctx, inboxTimeout)
	defer cancel()
	inboxes, ids := v.places()[place].store, make([]uuid.UUID, len(events))
	for i, event := range events {
		ids[i] = event.ID
	}
	// The records come first. The other way round, a message that is parked in between would pass for handled.
	records, err := driver.Of(inboxes).InboxRecords(ctx, ids)
	if err != nil {
		return err
	}
	ofAnyConsumer := store.Filter{Consumer: store.AnyConsumer, IDs: ids}
	parked, err := inboxes.Events(ctx, store.Query{Filter: ofAnyConsumer, Limit: store.MaxQueryLimit})
	if err != nil {
		return err
	}
	blockers, err := v.blockersOf(ctx, place, store.AnyConsumer, events[0].AggregateID)
	if err != nil {
		return err
	}
	all.blockers = append(all.blockers, blockers...)
	for _, message := range parked {
		all.byEvent[message.ID] = append(all.byEvent[message.ID], v.fateOf(place, message, blockers))
	}
	for _, record := range records {
		isIts := func(m store.StoredEvent) bool { return m.ID == record.ID && m.Consumer == record.Consumer }
		if slices.ContainsFunc(parked, isIts) {
			continue
		}
		f := fate{Consumer: record.Consumer, State: handled, At: record.At}
		if events[slices.Index(ids, record.ID)].Erased {
			f.State = erased
		}
		all.byEvent[record.ID] = append(all.byEvent[record.ID], f)
	}
	return nil
}

// addUnseen adds the consumers that subscribe to an event's topic, and have no record of it.
func (v *visit) addUnseen(place int, events []store.StoredEvent, all *consumerFates) {
	latest := v.places()[place].snapshots.peek()
	for _, s := range latest.value.Subscriptions {
		for _, event := range events {
			isInHand := latest.isRecent() && s.Oldest != nil && s.Oldest.ID == event.ID
			wasSent := event.Status == store.Published || event.Status == store.Replayed
			isOwed := wasSent && s.Topic == v.watcher.topicPrefix+event.Topic
			hasRecord := slices.ContainsFunc(all.byEvent[event.ID], func(f fate) bool { return f.Consumer == s.Consumer })
			switch {
			case hasRecord:
			case isInHand:
				all.byEvent[event.ID] = append(all.byEvent[event.ID], fate{Consumer: s.Consumer, State: inHand})
			case isOwed:
				all.byEvent[event.ID] = append(all.byEvent[event.ID], fate{Consumer: s.Consumer, State: unseen})
			}
		}
	}
}
