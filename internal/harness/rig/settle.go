package rig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/transports"
)

const markerHeader = ownHeader + "marker"

// Settle completes the history and judges it. The writers must have stopped, and a consumer
// must be running. It stops the relays. An error means that delivery did not finish; the
// verdict then counts what is missing as lost.
func (r *Rig) Settle(ctx context.Context, relays []Relay, options history.Options) (history.Verdict, error) {
	r.Heal()
	err := errors.Join(r.resolveDoubts(ctx), r.AwaitPublished(ctx))
	for _, relay := range relays {
		err = errors.Join(err, relay.Stop())
	}
	err = errors.Join(err, r.awaitDeliveries(ctx))
	return history.Check(r.Journal.Records(), options), err
}

// resolveDoubts asks the business rows which way each unknown commit went.
func (r *Rig) resolveDoubts(ctx context.Context) error {
	doubts := r.Journal.doubts()
	if len(doubts) == 0 {
		return nil
	}
	var committed []int64
	err := r.Await(ctx, "unknown commits to end", func() bool {
		ctx, cancel := context.WithTimeout(ctx, r.Patience)
		defer cancel()
		return pgx.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
			// The lock waits for any that are still under way.
			_, err := tx.Exec(ctx, r.SQL("LOCK trial.writes IN SHARE MODE"))
			return errors.Join(err, tx.QueryRow(ctx, r.SQL("SELECT ARRAY(SELECT tx FROM trial.writes WHERE tx = ANY ($1))"), slices.Collect(maps.Keys(doubts))).Scan(&committed))
		}) == nil
	})
	if err != nil {
		return err
	}
	for tx, events := range doubts {
		outcome := history.RolledBack
		if slices.Contains(committed, tx) {
			outcome = history.Committed
		}
		r.Journal.ended(tx, outcome, events)
	}
	return nil
}

// awaitDeliveries reads up to markers put behind the events, since duplicates and phantoms can come last.
func (r *Rig) awaitDeliveries(ctx context.Context) error {
	if err := r.sendMarkers(ctx); err != nil {
		return err
	}
	// A duplicate is progress too, but not without end.
	mostRecords := len(r.Journal.Records()) + 3*r.Journal.Counts().Committed + 1000
	err := r.AwaitZero(ctx, "the consumer to get all that was published", func() int {
		counts := r.Journal.Counts()
		if left := max(0, counts.Committed-counts.Settled) + r.unreadMarkers(); left > 0 {
			return left + max(0, mostRecords-len(r.Journal.Records()))
		}
		return 0
	})
	if ctx.Err() == nil && r.unreadMarkers() == 0 {
		return nil // The consumer has read to the end, so what is missing is lost.
	}
	return err
}

func (r *Rig) unreadMarkers() (count int) {
	for range r.markers.Range {
		count++
	}
	return count
}

func (r *Rig) sendMarkers(ctx context.Context) error {
	const perTopic = 64 // Enough keys to reach every partition of a topic that has a few.
	var markers []transports.Message
	for key := range perTopic * r.Topics {
		event, marker := r.event(key), message.NewMessage(uuid.NewString(), []byte("{}"))
		marker.Metadata = message.Metadata{markerHeader: "true", outbox.HeaderAggregateID: event.AggregateID}
		r.markers.Store(marker.UUID, true)
		markers = append(markers, transports.Message{Topic: event.Topic, Key: event.AggregateID, Message: marker})
	}
	transport, err := r.Broker.Open((&net.Dialer{Timeout: 5 * time.Second}).DialContext)
	if err != nil {
		return fmt.Errorf("open the transport: %w", err)
	}
	defer closeTransport(transport)
	return r.AwaitZero(ctx, "the broker to take the closing markers", func() int {
		ctx, cancel := context.WithTimeout(ctx, r.Patience)
		defer cancel()
		var left []transports.Message
		for i, outcome := range transport.PublishBatch(ctx, markers) {
			if outcome != nil {
				left = append(left, markers[i])
			}
		}
		markers = left
		return len(markers)
	})
}
