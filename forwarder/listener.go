package forwarder

// Listening for the database's notifications of new events.
//
// A notification costs the database and the relay about as much as a poll of the table does. While notifications come faster
// than the relay may poll, they tell it nothing new. So the relay then mutes them for a spell, and polls as often as it may.
// Each spell is as long as the heavy traffic has lasted so far, so that a short burst is followed by few needless polls.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// cannotListenPause is the wait before listening is tried again where notifications do not arrive. The usual cause,
	// a connection pooler, is not likely to go away, but a slow server can be mistaken for a pooler.
	cannotListenPause = 10 * time.Minute
	// Traffic is heavy if trafficSample notifications come less than heavyTrafficGap apart on average, which
	// is about the time from one poll to the next.
	heavyTrafficGap = 2 * time.Millisecond
	trafficSample   = 16
	longestMute     = time.Second
)

// listener passes notifications on to the goroutine that polls.
type listener struct {
	// notified is raised for each notification of new events.
	notified signal
	// scheduled is raised when an event may have been scheduled that is due soon, and when notifications stop.
	scheduled signal
	// outlook is set before either is raised.
	outlook atomic.Pointer[outlook]

	// Only the listening goroutine uses these fields. It has counted sampled notifications since sampleStart,
	// which is also the end of any mute. Every sample since heavySince has shown heavy traffic.
	sampled                 int
	sampleStart, heavySince time.Time
}

// outlook says whether more notifications can be expected. The zero value means that they can.
type outlook struct {
	// mutedUntil is when the latest spell without notifications ends.
	mutedUntil time.Time
	// isDeaf is set while listening has failed, or is switched off.
	isDeaf bool
}

func newListener() *listener {
	l := &listener{notified: newSignal(), scheduled: newSignal()}
	l.outlook.Store(&outlook{})
	return l
}

func (l *listener) announce(next outlook) {
	l.outlook.Store(&next)
	l.notified.raise()
}

// goDeaf notes that no notifications come. That prompts a look at both tables, since one may have been missed.
func (l *listener) goDeaf() {
	l.announce(outlook{isDeaf: true})
	l.scheduled.raise()
}

// hear takes in a notification, and returns for how long to mute the next ones, which is usually not at all.
func (l *listener) hear(now time.Time) (mute time.Duration) {
	if l.sampled++; l.sampled == trafficSample {
		if now.Sub(l.sampleStart) > trafficSample*heavyTrafficGap {
			l.heavySince = now
		}
		mute = min(now.Sub(l.heavySince), longestMute)
		l.sampled, l.sampleStart = 0, now.Add(mute)
	}
	// Notifications that were already on their way can arrive during a mute, and do not end it.
	l.announce(outlook{mutedUntil: l.sampleStart})
	if mute > 0 {
		l.scheduled.raise()
	}
	return mute
}

// listen gives the store's notifications to l until ctx ends.
func (f *Forwarder) listen(ctx context.Context, l *listener) {
	f.keepListening(ctx, l.goDeaf, func(works func()) error {
		return f.source.Listen(ctx, driver.Listener{Scheduled: l.scheduled.raise, Committed: func() time.Duration {
			works()
			return l.hear(time.Now())
		}})
	})
}

// keepListening calls listen until ctx ends, with a function for it to call whenever it has heard something.
// After a failure it calls goDeaf, and listens again after a pause. Meanwhile polling finds the events.
func (f *Forwarder) keepListening(ctx context.Context, goDeaf func(), listen func(works func()) error) {
	if f.config.PollOnly {
		goDeaf()
		return
	}
	for failures := 1; ; failures++ {
		err := listen(func() {
			failures = 1
			f.log.listener.Recovered()
		})
		if ctx.Err() != nil {
			return
		}
		goDeaf()
		pause := f.env.outageDelay(failures)
		if errors.Is(err, driver.ErrCannotListen) {
			f.log.pollingOnly(err, f.config.PollInterval)
			pause = cannotListenPause
		} else if !isFatal(err) { // Run is about to return a fatal error itself.
			f.log.listener.Failed(err)
		}
		if !f.env.sleep(ctx, pause) {
			return
		}
	}
}
