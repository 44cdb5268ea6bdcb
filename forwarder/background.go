package forwarder

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// The work in this file runs beside the sessions. None of it can stop delivery by failing.

func (f *Forwarder) listen(ctx context.Context, notified signal) {
	// A pooler is not likely to go away, but a slow server can be mistaken for one.
	const retryUnsupported = 10 * time.Minute
	for failures := 1; ; failures++ {
		err := f.source.Listen(ctx, func() {
			failures = 1
			f.log.listener.Recovered()
			notified.raise()
		})
		if ctx.Err() != nil {
			return
		}
		notified.raise()
		pause := f.env.outageDelay(failures)
		if errors.Is(err, driver.ErrCannotListen) {
			f.log.pollingOnly(err, f.config.PollInterval)
			pause = retryUnsupported
		} else if !isFatal(err) { // Run is about to return that one.
			f.log.listener.Failed(err)
		}
		if !f.env.sleep(ctx, pause) {
			return
		}
	}
}

func (f *Forwarder) prune(ctx context.Context) {
	age := f.config.historyAge()
	for f.env.sleep(ctx, min(age/4, 30*time.Second)) {
		pruned, err := f.source.Prune(ctx, age)
		f.meters.pruned.Add(ctx, pruned)
		if err == nil {
			f.log.pruner.Recovered()
		} else if ctx.Err() == nil {
			f.log.pruner.Failed(err)
		}
	}
}

// startCallbacks returns where to send dead letters, and a function that waits for
// the callbacks to finish, for as long as grace lasts.
func (f *Forwarder) startCallbacks(grace context.Context) (deadLetters chan<- DeadLetter, finish func()) {
	queue, done := make(chan DeadLetter, 1000), make(chan struct{})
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
