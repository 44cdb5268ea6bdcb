package sqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// Neither database has notifications. A relay that shares its store with the writers hears of each enqueue directly, just
// before the commit, and polls at growing intervals from then on. It finds other writers' events at its next poll.

// scheduledLookInterval is how often a relay is told to look for newly scheduled events.
const scheduledLookInterval = 250 * time.Millisecond

// wakeUps has a key of type chan struct{} for each call of [Driver.Listen] that is under way.
type wakeUps struct{ listeners sync.Map }

func (w *wakeUps) announceEnqueue() {
	for listener := range w.listeners.Range {
		select {
		case listener.(chan struct{}) <- struct{}{}:
		default: // It has yet to take the last announcement.
		}
	}
}

// Listen passes on the enqueues through this driver. They cost nothing, so it never mutes them.
func (d *Driver) Listen(ctx context.Context, listener driver.Listener) error {
	enqueued := make(chan struct{}, 1)
	d.wakeUps.listeners.Store(enqueued, true)
	defer d.wakeUps.listeners.Delete(enqueued)
	look := time.NewTicker(scheduledLookInterval)
	defer look.Stop()
	listener.Scheduled()
	listener.Committed()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-enqueued:
			listener.Committed()
		case <-look.C:
			listener.Scheduled()
		}
	}
}
