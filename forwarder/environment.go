package forwarder

import (
	"context"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// environment is how a relay starts goroutines, waits, and draws random delays. A relay does these in no other way, apart
// from running the user's callbacks, so the simulation in the tests can control all scheduling and randomness from one seed.
type environment interface {
	delays
	// newGroup returns an empty group of goroutines.
	newGroup() group
	// sleep waits for the duration or until ctx ends, and reports whether ctx is still live.
	sleep(ctx context.Context, duration time.Duration) bool
	// await waits until done is closed, the deadline passes or one of two signals is raised. It returns the signal
	// that ended the wait, or nil. A nil channel and a zero deadline never end the wait.
	await(done <-chan struct{}, deadline time.Time, first, second signal) signal
}

// delays gives the waits after a number of failures in a row. The waits double with each failure, and have jitter.
type delays interface {
	// retryDelay returns a wait that starts at about first, and grows with the failures up to limit.
	retryDelay(failures int, first, limit time.Duration) time.Duration
	// outageDelay is for a server that is down, and grows up to [retry.MaxOutageDelay].
	outageDelay(failures int) time.Duration
}

// group is the part of [sync.WaitGroup] that a relay uses.
type group interface {
	Go(func())
	Wait()
}

// goRuntime is the environment outside the tests.
type goRuntime struct{}

func (goRuntime) retryDelay(failures int, first, limit time.Duration) time.Duration {
	return retry.Delay(failures, first, limit)
}

func (goRuntime) outageDelay(failures int) time.Duration { return retry.OutageDelay(failures) }

func (goRuntime) newGroup() group { return new(sync.WaitGroup) }

func (goRuntime) sleep(ctx context.Context, duration time.Duration) bool {
	return retry.Sleep(ctx, duration)
}

func (goRuntime) await(done <-chan struct{}, deadline time.Time, first, second signal) signal {
	var alarm <-chan time.Time
	if !deadline.IsZero() {
		alarm = time.After(time.Until(deadline))
	}
	select {
	case <-first:
		return first
	case <-second:
		return second
	case <-alarm:
	case <-done:
	}
	return nil
}

// signal wakes one goroutine that waits for it. If none is waiting, the signal stays raised for the next goroutine that waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// take lowers the signal without waiting, and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// earliest returns the earlier of two deadlines, where the zero time stands for no deadline.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
