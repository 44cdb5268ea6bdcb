package forwarder

// How the lease is kept.
//
// A relay owns its shards, the groups of keys that it alone publishes, for LeaseDuration after each renewal. That claim is
// its lease. Its senders, the goroutines that publish, start no batch once that time is up. The reader, the goroutine that
// reads events from the store, renews the lease between its reads, every tenth of the duration and at least every second.
// Renewing there, and not on a timer, means that a relay whose reader is stuck loses its shards to a relay that works.
//
// A slow read is not a stuck reader, though, and a read may take longer (storeTimeout, 15 s) than the lease lasts
// (10 s by default). So a second goroutine, keepLease, extends the lease while a read is under way, and only then.
//
// For example, the reader renews at 0 s and starts a scan that takes 12 s. At 4 s keepLease sees that a third
// of the lease has gone, and extends it to 14 s; at 8 s it extends it to 18 s. Had the reader spent those 12 s
// waiting for the user's OnDeadLetter callback or for a write to the store, the lease would have ended at 10 s.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// lease is when a relay's ownership of its shards runs out, on this machine's clock. It is safe for
// concurrent use. The zero value has run out.
type lease struct {
	until atomic.Pointer[time.Time]
}

// extend moves the end of the lease to a later time, and ignores an earlier one. Callers count the time from before
// their call to the store, so that the lease never outlasts the store's record of it.
func (l *lease) extend(until time.Time) {
	for {
		current := l.until.Load()
		if current != nil && !until.After(*current) || l.until.CompareAndSwap(current, &until) {
			return
		}
	}
}

// remaining returns how much of the lease is left, which is zero once it has run out.
func (l *lease) remaining(now time.Time) time.Duration {
	until := l.until.Load()
	if until == nil {
		return 0
	}
	return max(0, until.Sub(now))
}

// extendLease applies a renewal or an extension that began at the given time, and that the store has granted.
func (t *term) extendLease(began time.Time) {
	t.lease.extend(began.Add(t.config.LeaseDuration))
	t.lastRenewed.Store(t)
	t.planner.outlets.wakeSenders()
}

// keepLease extends the lease whenever a third of it has gone and the reader is waiting for a read, until ctx ends.
// It tries again after a failure, unless the lease is lost.
func (t *term) keepLease(ctx context.Context) {
	duration := t.config.LeaseDuration
	for t.env.sleep(ctx, duration/10) {
		began := time.Now()
		if !t.isReading.Load() || t.lease.remaining(began) > duration*2/3 {
			continue
		}
		switch err := call(ctx, t.session.Extend); {
		case err == nil:
			t.extendLease(began)
		case errors.Is(err, driver.ErrLeaseLost):
			return // The reader gets the same error from its own call, and makes the relay start afresh.
		case ctx.Err() == nil:
			t.log.database.Failed(err)
		}
	}
}
