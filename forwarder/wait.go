package forwarder

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	firstOutageDelay = 50 * time.Millisecond
	maxOutageDelay   = 5 * time.Second
)

// backoffDelay is the wait after a number of failures in a row: none for none, then
// doubling from first up to limit, with jitter.
func backoffDelay(failures int, first, limit time.Duration) (delay time.Duration) {
	const jitter = 0.25
	// The library adds jitter after its cap.
	policy := backoff.ExponentialBackOff{
		InitialInterval: first, MaxInterval: time.Duration(float64(limit) / (1 + jitter)), Multiplier: 2, RandomizationFactor: jitter,
	}
	for range min(failures, 64) {
		delay = policy.NextBackOff()
	}
	return min(delay, limit)
}

func outageDelay(failures int) time.Duration {
	return backoffDelay(failures, firstOutageDelay, maxOutageDelay)
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// alarm fires at the given time, or never if that is zero.
func alarm(at time.Time) <-chan time.Time {
	if at.IsZero() {
		return nil
	}
	return time.After(time.Until(at))
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
