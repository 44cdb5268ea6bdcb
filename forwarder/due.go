package forwarder

// How scheduled events come due.
//
// An event with an outbox.Schedule waits in a table of its own. Every relay has a goroutine that asks the store to
// enqueue those that are due, after which they are read and published like any others. The store also says when the next
// is due, and the goroutine sleeps until then. It looks at least every second, for events that were scheduled meanwhile,
// and at once when the store notifies it of one that is due soon.
//
// A burst of due events must not build a backlog that newly written events would wait behind. So after a full batch
// the goroutine waits until the batch before that one has been published.

import (
	"context"
	"time"
)

const (
	// dueSpacing is the least pause after a batch that was not full. It gathers events that come due close together.
	dueSpacing = 10 * time.Millisecond
	// dueLookInterval is the longest pause between looks, and mutedDueLookInterval that while the relay has
	// stopped listening for a spell because traffic is heavy.
	dueLookInterval      = time.Second
	mutedDueLookInterval = 50 * time.Millisecond
	// dueBatchPatience bounds the wait for a batch to be published, so that due events also enter during an outage.
	dueBatchPatience = 500 * time.Millisecond
)

// enqueueDue enqueues scheduled events as they come due, until ctx ends. Its failures do not stop other events.
func (t *term) enqueueDue(ctx context.Context) {
	var previousBatchEnd int64
	for failures := 0; t.env.sleep(ctx, t.env.outageDelay(failures)); {
		began := time.Now()
		batch, err := query(ctx, t.source.EnqueueDue)
		if err != nil {
			if failures++; ctx.Err() == nil {
				t.log.due.Failed(err)
			}
			continue
		}
		failures = 0
		t.log.due.Recovered()
		if batch.Last != 0 {
			t.listener.notified.raise() // This relay may get no notifications.
		}
		if batch.More {
			t.awaitPublished(ctx, previousBatchEnd)
			previousBatchEnd = batch.Last
			continue
		}
		now := time.Now()
		lookAt := now.Add(min(batch.NextIn, t.dueLookPause(now)))
		// A look can be slow, as when an old snapshot keeps the rows of earlier batches. It then gets half of the time at most.
		t.env.sleep(ctx, max(dueSpacing, now.Sub(began)))
		t.env.await(ctx.Done(), lookAt, t.listener.scheduled, nil)
	}
}

// dueLookPause returns how long a newly scheduled event may go unseen, which is short if it can bring no
// notification: the relay cannot listen (is deaf), or has stopped for a spell (is muted).
func (t *term) dueLookPause(now time.Time) time.Duration {
	switch outlook := t.listener.outlook.Load(); {
	case outlook.isDeaf:
		return min(t.config.PollInterval, dueLookInterval)
	case now.Before(outlook.mutedUntil.Add(mutedDueLookInterval)):
		return mutedDueLookInterval
	}
	return dueLookInterval
}

// awaitPublished waits, for at most dueBatchPatience, while an event is pending. Any relay may be the one to publish it.
func (t *term) awaitPublished(ctx context.Context, sequence int64) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for began := time.Now(); time.Since(began) < dueBatchPatience; t.env.sleep(ctx, dueSpacing) {
		// A lasting error is logged when the next batch meets it.
		if isPending, err := t.source.IsPending(ctx, sequence); err != nil || !isPending {
			return
		}
	}
}
