package drivertest

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

var listenChecks = []check{
	{"a commit wakes a listener", checkListen},
	{"a listener hears again after it was muted", checkMute},
}

// listen counts wake-ups until the check ends, and answers the first with firstMute. It returns nil if the
// driver has no notifications.
func (f *fixture) listen(firstMute time.Duration) (wakes *atomic.Int32) {
	ctx, stop := context.WithCancel(f.ctx)
	wakes, ended := new(atomic.Int32), make(chan error, 1)
	go func() {
		ended <- f.Driver.Listen(ctx, func() time.Duration {
			if wakes.Add(1) == 1 {
				return firstMute
			}
			return 0
		})
	}()
	f.waitFor("listening to start, or be refused", func() bool { return wakes.Load() > 0 || len(ended) > 0 })
	if len(ended) > 0 {
		stop()
		f.ErrorIs(<-ended, driver.ErrCannotListen)
		return nil
	}
	f.tb.Cleanup(func() {
		stop()
		f.ErrorIs(<-ended, context.Canceled)
	})
	return wakes
}

func checkListen(f *fixture) {
	wakes := f.listen(0)
	if wakes == nil {
		return
	}
	before := wakes.Load()
	f.enqueue(event("t", "open", "e")) // A transaction that stays open must not keep others from waking the relay.
	f.commit(event("t", "k", "e"))
	f.waitFor("a wake-up", func() bool { return wakes.Load() > before })
}

func checkMute(f *fixture) {
	wakes := f.listen(50 * time.Millisecond)
	if wakes == nil {
		return
	}
	for _, commit := range []string{"a commit that may have been muted", "a later commit"} {
		before := wakes.Load()
		f.commit(event("t", "k", "e"))
		f.waitFor("a wake-up after "+commit, func() bool { return wakes.Load() > before })
	}
}
