package forwarder

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/retry"
	"github.com/outbox/outbox/internal/source"
)

// keepLease extends the relay's lease on a connection of its own whenever a third of it has
// run out, until ctx ends. The reader renews far more often than that between its scans, so
// this calls the database only while one of the reader's calls is slow.
func (t *term) keepLease(ctx context.Context) {
	lease := t.config.LeaseDuration
	for retry.Sleep(ctx, lease/10) {
		if until := t.leaseUntil.Load(); until != nil && time.Until(*until) > lease*2/3 {
			continue
		}
		until := time.Now().Add(lease)
		switch err := call(ctx, t.session.Extend); {
		case err == nil:
			t.leaseUntil.Store(&until)
			t.schedule.extendLease(until)
			t.sendable.raise()
		case errors.Is(err, source.ErrLeaseLost):
			return // The reader learns it from its own call, and ends the session.
		case ctx.Err() == nil:
			t.log.database.Failed(err)
		}
	}
}
