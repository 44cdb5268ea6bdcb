// Package retry holds what the relay and consumers share about failing and trying again.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// MaxOutageDelay is the longest wait for a server that is down.
const MaxOutageDelay = 5 * time.Second

// Delay is the wait after a number of failures in a row: none for none, then
// doubling from first up to limit, with jitter.
func Delay(failures int, first, limit time.Duration) (delay time.Duration) {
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

// OutageDelay is [Delay] for a server that is down.
func OutageDelay(failures int) time.Duration {
	return Delay(failures, 50*time.Millisecond, MaxOutageDelay)
}

// Sleep reports whether ctx is still live afterwards.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
