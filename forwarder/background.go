package forwarder

// The goroutines in this file last as long as a call to Run, however often the relay loses its lease and
// rejoins the other relays meanwhile. None of them can stop delivery by failing.

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// cannotListenPause is the wait before listening is tried again where notifications do not arrive. The usual cause,
	// a connection pooler, is not likely to go away, but a slow server can be mistaken for a pooler.
	cannotListenPause = 10 * time.Minute
	// maxPruneInterval is the longest pause between two deletions of old events from history, the table of published events.
	maxPruneInterval = 30 * time.Second
	// maxWaitingCallbacks is how many dead letters (events that the relay has given up on) may wait for the
	// user's OnDeadLetter callback before delivery waits too.
	maxWaitingCallbacks = 1000
)

// listen raises the signal notified, to prompt a poll of the table, whenever the store sends a notification
// of new events, until ctx ends. After a failure it listens again, and meanwhile polling finds the events.
func (f *Forwarder) listen(ctx context.Context, notified signal) {
	for failures := 1; ; failures++ {
		err := f.source.Listen(ctx, func() {
			failures = 1
			f.log.listener.Recovered()
			notified.raise()
		})
		if ctx.Err() != nil {
			return
		}
		notified.raise() // A notification may have been missed.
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

// prune deletes old history at intervals, until ctx ends. After a failure it waits for the next interval.
func (f *Forwarder) prune(ctx context.Context) {
	age := f.config.historyAge()
	for f.env.sleep(ctx, min(age/4, maxPruneInterval)) {
		pruned, err := f.source.Prune(ctx, age)
		f.telemetry.countPruned(ctx, pruned)
		if err == nil {
			f.log.pruner.Recovered()
		} else if ctx.Err() == nil {
			f.log.pruner.Failed(err)
		}
	}
}

// startCallbacks starts the goroutine that calls OnDeadLetter. It returns the queue for that goroutine, and
// a function that closes the queue and waits for the remaining calls, for as long as grace lasts. The
// context grace ends a while after the relay is told to stop.
func (f *Forwarder) startCallbacks(grace context.Context) (deadLetters chan<- DeadLetter, finish func()) {
	queue := make(chan DeadLetter, maxWaitingCallbacks)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for letter := range queue {
			f.callBack(grace, letter)
		}
	}()
	return queue, func() {
		close(queue)
		select {
		case <-done:
		case <-grace.Done():
		}
	}
}

// callBack calls OnDeadLetter unless ctx has ended. A panic in the callback is logged, and does not end the process.
func (f *Forwarder) callBack(ctx context.Context, letter DeadLetter) {
	defer func() {
		if cause := recover(); cause != nil {
			f.config.Logger.ErrorContext(ctx, "outbox: OnDeadLetter panicked", "id", letter.ID, "cause", cause)
		}
	}()
	if f.config.OnDeadLetter != nil && ctx.Err() == nil {
		f.config.OnDeadLetter(ctx, letter)
	}
}
