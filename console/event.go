package console

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/outbox/outbox/store"
)

// mostTextBytes and mostBinaryBytes are how much of a payload is shown.
const mostTextBytes, mostBinaryBytes = 64 << 10, 4 << 10

var errNoSuchEvent = notFound("No event has this id",
	"It may have been pruned from history or cancelled, or its transaction may have been rolled back.")

// eventPage is an event's whole trip.
type eventPage struct {
	// Event has no payload.
	Event store.StoredEvent
	// IsOnlyParked is set if the outbox does not have the event, and a consumer does.
	IsOnlyParked bool
	// Relayed has the original, and then any replays.
	Relayed, Consumed []fate
	Unread            []string
	// Payload is nil unless the visitor may see it.
	Payload                  *shownPayload
	AggregateLink, TopicLink string
	Replay                   []button
}

type shownPayload struct {
	Text  string
	Bytes int64
	IsCut bool
}

func (v *visit) event(ctx context.Context) error {
	id, err := uuid.Parse(strings.TrimSpace(v.query.Get("id")))
	if err != nil {
		return badRequest("An event's id is a UUID", "Search for the event instead.")
	}
	filter := store.Filter{IDs: []uuid.UUID{id}}
	copies, err := v.watcher.store.Events(ctx, store.Query{Filter: filter})
	if err != nil {
		return err
	}
	whole, err := v.readWhole(ctx, filter, len(copies) > 0)
	if err != nil {
		return err
	}
	body := eventPage{
		Event: whole, IsOnlyParked: len(copies) == 0,
		AggregateLink: v.aggregateLink(whole.AggregateID), TopicLink: v.link("events", nil, "topic", whole.Topic),
	}
	if body.Event.Payload, body.Event.PayloadBinary = "", nil; v.access.MaySeePayloads {
		body.Payload = showPayload(whole.Event().Payload)
	}
	if body.Relayed, err = v.relayFates(ctx, copies); err != nil {
		return err
	}
	if len(copies) == 0 {
		copies = []store.StoredEvent{whole}
	} else if status := copies[len(copies)-1].Status; !whole.Erased && !slices.ContainsFunc(copies, isUnpublished) {
		body.Replay = v.buttons(with(nil, "id", id.String(), "status", string(status)), replay)
	}
	consumed := v.readConsumerFates(ctx, copies)
	body.Consumed, body.Unread = consumed.byEvent[id], consumed.Unread
	return render(v, view{template: "event", title: whole.Type, isLive: true}, body)
}

func isUnpublished(event store.StoredEvent) bool {
	return event.Status == store.Pending || event.Status == store.Dead || event.Status == store.Scheduled
}

// readWhole returns an event with its headers and payload, from the outbox or else from a consumer that has parked it.
func (v *visit) readWhole(ctx context.Context, filter store.Filter, isInOutbox bool) (store.StoredEvent, error) {
	places := v.places()
	if isInOutbox {
		places = places[:1]
	} else {
		filter.Consumer = store.AnyConsumer
	}
	for _, place := range places {
		found, err := place.store.Events(ctx, store.Query{Filter: filter, WithPayloads: true, Limit: 1})
		if err != nil {
			return store.StoredEvent{}, err
		}
		if len(found) > 0 {
			return found[0], nil
		}
	}
	return store.StoredEvent{}, errNoSuchEvent
}

// relayFates takes rows of one aggregate, and returns a fate for each.
func (v *visit) relayFates(ctx context.Context, events []store.StoredEvent) (fates []fate, err error) {
	var blockers []blocker
	if slices.ContainsFunc(events, func(e store.StoredEvent) bool { return e.Status == store.Pending }) {
		if blockers, err = v.blockersOf(ctx, 0, "", events[0].AggregateID); err != nil {
			return nil, err
		}
	}
	for _, event := range events {
		fates = append(fates, v.fateOf(0, event, blockers))
	}
	return fates, nil
}

func showPayload(payload []byte) *shownPayload {
	shown := &shownPayload{Bytes: int64(len(payload))}
	if !utf8.Valid(payload) || bytes.IndexByte(payload, 0) >= 0 {
		shown.Text, shown.IsCut = hex.Dump(payload[:min(len(payload), mostBinaryBytes)]), len(payload) > mostBinaryBytes
		return shown
	}
	var indented bytes.Buffer
	// Indenting deeply nested JSON multiplies its size, so only a small payload is indented.
	if len(payload) <= mostTextBytes/16 && json.Indent(&indented, payload, "", "  ") == nil {
		payload = indented.Bytes()
	}
	shown.Text = strings.ToValidUTF8(string(payload[:min(len(payload), mostTextBytes)]), "")
	shown.IsCut = len(payload) > mostTextBytes
	return shown
}
