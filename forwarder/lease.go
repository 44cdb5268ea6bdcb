package forwarder

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// beginRead notes that the reader is waiting for a read, until the returned function is called.
func (t *term) beginRead() (end func()) {
	t.isReading.Store(true)
	return func() { t.isReading.Store(false) }
}

// keepLease extends the relay's lease, on a connection of its own, if a third of it runs out
// during a read. The reader renews far more often than that between its reads. A reader that is
// stuck in any other way gets no help, so that its lease ends and another relay takes over.
func (t *term) keepLease(ctx context.Context) {
	lease := t.config.LeaseDuration
	for retry.Sleep(ctx, lease/10) {
		if until := t.leaseUntil.Load(); !t.isReading.Load() || until != nil && time.Until(*until) > lease*2/3 {
			continue
		}
		until := time.Now().Add(lease)
		switch err := call(ctx, t.session.Extend); {
		case err == nil:
			t.leaseUntil.Store(&until)
			t.schedule.extendLease(until)
			t.sendable.raise()
		case errors.Is(err, driver.ErrLeaseLost):
			return // The reader learns it from its own call, and ends the session.
		case ctx.Err() == nil:
			t.log.database.Failed(err)
		}
	}
}
