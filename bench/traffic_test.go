package bench

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
)

// traffic is transactions that each update an order and enqueue its events.
type traffic struct {
	writers, eventsEach int
	// perSecond is 0 for as many as the writers can make.
	perSecond int
}

var thousandASecond = traffic{writers: 8, eventsEach: 1, perSecond: 1000}

// writers returns a function that commits some transactions and says how many it made a second.
func (t *trial) writers(flow traffic) (write func(transactions int) (perSecond float64)) {
	config := t.db.Pool.Config()
	config.MaxConns, config.ShouldPing = int32(flow.writers), nil
	pool, err := pgxpool.NewWithConfig(t.tb.Context(), config)
	require.NoError(t.tb, err)
	t.tb.Cleanup(pool.Close)
	return func(transactions int) float64 {
		var next atomic.Int64
		began := time.Now()
		group, ctx := errgroup.WithContext(t.tb.Context())
		for range flow.writers {
			group.Go(func() (err error) {
				for number := next.Add(1); err == nil && number <= int64(transactions); number = next.Add(1) {
					if flow.perSecond > 0 {
						time.Sleep(time.Duration(number)*time.Second/time.Duration(flow.perSecond) - time.Since(began))
					}
					err = t.commit(ctx, pool, t.ledger.pickKey(), flow.eventsEach)
				}
				return err
			})
		}
		require.NoError(t.tb, group.Wait())
		return float64(transactions) / time.Since(began).Seconds()
	}
}

func (t *trial) commit(ctx context.Context, pool *pgxpool.Pool, key, count int) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET version = version + 1 WHERE id = $1", key); err != nil {
			return err
		}
		events := make([]outbox.Event, count)
		for i := range events {
			events[i] = t.ledger.next(key)
		}
		defer t.ledger.committing(events)
		return t.contender.insert(ctx, t, tx, events)
	})
}

// goLive starts a relay and a consumer, and passes traffic through until all is warm.
func (t *trial) goLive(flow traffic, warmUp int) (write func(transactions int) float64) {
	if len(t.relays) == 0 { // A peer's outlives a drain.
		t.startRelay()
	}
	t.startConsumer()
	write = t.writers(flow)
	write(1)
	t.awaitConsumed()
	if t.contender.name == oursOnWAL.name {
		t.db.WaitForCount(1, "outbox_relays WHERE streaming")
	}
	write(warmUp)
	t.awaitConsumed()
	return write
}

// delaysDuring times the events that some writing makes, of the keys that match.
func (t *trial) delaysDuring(writing func(), matches func(key int) bool) delays {
	_, before := t.ledger.counts()
	writing()
	t.awaitConsumed()
	return t.ledger.delaysOf(before, matches)
}

// latency offers a thousand events a second, and reports the rate too: a low delay means nothing if the writers stalled.
func (t *trial) latency(write func(int) float64, matches func(key int) bool) {
	const seconds = 8
	d := t.delaysDuring(func() { t.record("written/s", write(seconds*thousandASecond.perSecond)) }, matches)
	t.record("p50-ms", d.p50())
	t.record("p99-ms", d.p99())
}
