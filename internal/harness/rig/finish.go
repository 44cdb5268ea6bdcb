package rig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/transports"
)

// A history can be judged only once nothing more will arrive, and counting deliveries cannot tell when that is.
// With 500 events committed and 500 delivered, a duplicate or a rolled-back event may still be on its way; with
// 499 delivered, the last may be lost or only late. So after the relays have stopped, the rig publishes closing
// markers behind the events in every partition. Once the consumer has read them all, it has read everything.
// A concurrent consumer keeps only each key's order, so for that one there is a marker behind every key.

// markerHeader is set on the closing markers, which a consumer leaves out of the journal.
const markerHeader = ownHeaderPrefix + "marker"

// Finish completes the history and judges it. The writers must have stopped, and a consumer
// must be running. It stops the relays. An error means that delivery did not finish; the
// verdict then counts what is missing as lost.
func (r *Rig) Finish(ctx context.Context, relays []Relay, options history.Options) (history.Verdict, error) {
	r.Heal()
	err := errors.Join(r.resolveUnknownCommits(ctx), r.AwaitPublished(ctx))
	for _, relay := range relays {
		err = errors.Join(err, relay.Stop())
	}
	err = errors.Join(err, r.awaitDeliveries(ctx))
	return history.Check(r.Journal.Records(), options), err
}

// resolveUnknownCommits asks the database what became of each transaction whose commit returned an error.
func (r *Rig) resolveUnknownCommits(ctx context.Context) error {
	unknown := r.Journal.unknownCommits()
	if len(unknown) == 0 {
		return nil
	}
	var committed []int64
	err := r.AwaitQuery(ctx, "unknown commits to end", func(ctx context.Context) (_ bool, err error) {
		committed, err = r.Sandbox.Committed(ctx, slices.Collect(maps.Keys(unknown)))
		return true, err
	})
	if err != nil {
		return err
	}
	for tx, events := range unknown {
		outcome := history.RolledBack
		if slices.Contains(committed, tx) {
			outcome = history.Committed
		}
		r.Journal.ended(tx, outcome, events)
	}
	return nil
}

// awaitDeliveries publishes the closing markers, and waits for them and for every committed event.
func (r *Rig) awaitDeliveries(ctx context.Context) error {
	if err := r.publishMarkers(ctx); err != nil {
		return err
	}
	// A long run of duplicates may stand before the markers, so any new record in the journal counts as progress.
	// That holds only up to recordLimit records, so that the wait ends if a subscriber repeats a message for ever.
	recordLimit := len(r.Journal.Records()) + 3*r.Journal.Counts().Committed + 1000
	err := r.AwaitZero(ctx, "the consumer to get all that was published", func() int {
		counts := r.Journal.Counts()
		if left := max(0, counts.Committed-counts.Settled) + r.countUnreadMarkers(); left > 0 {
			return left + max(0, recordLimit-len(r.Journal.Records()))
		}
		return 0
	})
	if ctx.Err() == nil && r.countUnreadMarkers() == 0 {
		return nil // The consumer has read to the end, so what is missing is lost.
	}
	return err
}

func (r *Rig) countUnreadMarkers() (count int) {
	for range r.unreadMarkers.Range {
		count++
	}
	return count
}

// publishMarkers sends the closing markers straight to the broker, and retries those that fail.
func (r *Rig) publishMarkers(ctx context.Context) error {
	const perTopic = 64 // Enough keys to reach every partition of a topic that has a few.
	keys := perTopic * r.Topics
	if r.hasEffects.Load() {
		keys = r.Keys + spareKeys
	}
	var unsent []transports.Message
	for key := range keys {
		event := r.newEvent(key)
		marker := message.NewMessage(uuid.NewString(), []byte("{}"))
		marker.Metadata = message.Metadata{markerHeader: "true", outbox.HeaderAggregateID: event.AggregateID}
		r.unreadMarkers.Store(marker.UUID, true)
		unsent = append(unsent, transports.Message{Topic: event.Topic, Key: event.AggregateID, Message: marker})
	}
	transport, err := r.Broker.Open(directDial)
	if err != nil {
		return fmt.Errorf("open the transport: %w", err)
	}
	defer closeTransport(transport)
	return r.AwaitZero(ctx, "the broker to take the closing markers", func() int {
		ctx, cancel := context.WithTimeout(ctx, r.Patience)
		defer cancel()
		var failed []transports.Message
		for i, outcome := range transport.PublishBatch(ctx, unsent) {
			if outcome != nil {
				failed = append(failed, unsent[i])
			}
		}
		unsent = failed
		return len(unsent)
	})
}
