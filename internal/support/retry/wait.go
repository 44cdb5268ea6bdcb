// Package retry holds what the relay and the consumers share about failures: how long to wait before the next try, how
// to log a lasting failure without flooding the log, and how to store an error's text.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// MaxOutageDelay is the longest wait between two tries of a server that is down.
const MaxOutageDelay = 5 * time.Second

// Delay returns how long to wait after a number of failures in a row. It is zero for no failures. Otherwise it starts
// at about first and doubles with each failure, with a random jitter of 25%, and never exceeds limit.
func Delay(failures int, first, limit time.Duration) (delay time.Duration) {
	const jitter = 0.25
	const maxDoublings = 64 // Any duration has reached its limit by then.
	policy := backoff.ExponentialBackOff{
		InitialInterval: first,
		// The library adds the jitter after applying its cap, so the cap must leave room for it.
		MaxInterval:         time.Duration(float64(limit) / (1 + jitter)),
		Multiplier:          2,
		RandomizationFactor: jitter,
	}
	for range min(failures, maxDoublings) {
		delay = policy.NextBackOff()
	}
	return min(delay, limit)
}

// OutageDelay is the [Delay] for a server that is down: from about 50 ms up to [MaxOutageDelay].
func OutageDelay(failures int) time.Duration {
	return Delay(failures, 50*time.Millisecond, MaxOutageDelay)
}

// Sleep waits until the duration has passed or ctx ends. It returns false if ctx has ended.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
