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

// notifications counts the calls of a listener's two functions.
type notifications struct{ committed, scheduled atomic.Int32 }

// listen counts wake-ups until the check ends, and answers the first with firstMute. It returns nil if the
// driver has no notifications.
func (f *fixture) listen(firstMute time.Duration) *notifications {
	ctx, stop := context.WithCancel(f.ctx)
	heard, ended := new(notifications), make(chan error, 1)
	wakes := &heard.committed
	go func() {
		scheduled := func() { heard.scheduled.Add(1) }
		ended <- f.Driver.Listen(ctx, driver.Listener{Scheduled: scheduled, Committed: func() time.Duration {
			if wakes.Add(1) == 1 {
				return firstMute
			}
			return 0
		}})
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
	return heard
}

func checkListen(f *fixture) {
	heard := f.listen(0)
	if heard == nil {
		return
	}
	before := heard.committed.Load()
	if !f.Driver.Dialect().HasOneWriter {
		f.enqueue(event("t", "open", "e")) // A transaction that stays open must not keep others from waking the relay.
	}
	f.commit(event("t", "k", "e"))
	f.waitFor("a wake-up", func() bool { return heard.committed.Load() > before })
}

func checkMute(f *fixture) {
	heard := f.listen(50 * time.Millisecond)
	if heard == nil {
		return
	}
	for _, commit := range []string{"a commit that may have been muted", "a later commit"} {
		before := heard.committed.Load()
		f.commit(event("t", "k", "e"))
		f.waitFor("a wake-up after "+commit, func() bool { return heard.committed.Load() > before })
	}
}
