package forwarder

// The goroutines in this file last as long as a call to Run, however often the relay loses its lease and
// rejoins the other relays meanwhile. None of them can stop delivery by failing.

import (
	"context"
	"time"
)

const (
	// maxPruneInterval is the longest pause between two deletions of old events from history, the table of published events.
	maxPruneInterval = 30 * time.Second
	// maxWaitingCallbacks is how many dead letters (events that the relay has given up on) may wait for the
	// user's OnDeadLetter callback before delivery waits too.
	maxWaitingCallbacks = 1000
)

// prune deletes old history at intervals, until ctx ends. After a failure it waits for the next interval.
func (f *Forwarder) prune(ctx context.Context) {
	for f.env.sleep(ctx, min(f.config.historyAge()/4, maxPruneInterval)) {
		f.logPruning(ctx, f.pruneOnce(ctx))
	}
}

func (f *Forwarder) pruneOnce(ctx context.Context) error {
	pruned, err := f.source.Prune(ctx, f.config.historyAge())
	f.telemetry.countPruned(ctx, pruned)
	return err
}

func (f *Forwarder) logPruning(ctx context.Context, result error) {
	if result == nil {
		f.log.pruner.Recovered()
	} else if ctx.Err() == nil {
		f.log.pruner.Failed(result)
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
