package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/support/retry"
)

// Of the processes that subscribe to a stream under one consumer's name, only the holder of a lease reads. The lease is
// a key that holds the reader's random token and expires after leaseDuration.
//
// Say that process A holds the lease, and extends it every second, while B tries to take it four times a second. If A
// stops, it deletes the key, and B takes over at its next try. If A dies or hangs, B takes over when the key expires.
//
// The steps are not atomic, and a process that hangs can wake up believing that it still holds the lease, so for a
// moment two processes may read. That causes only duplicates, because both read the same list of pending
// entries, in order.

const (
	leaseDuration   = 5 * time.Second
	leaseRenewal    = time.Second
	standbyInterval = 250 * time.Millisecond
)

// lease is one subscription's handle on the lease of a stream and a consumer.
type lease struct {
	client redis.UniversalClient
	key    string
	// token is the key's value while this subscription holds the lease.
	token string
}

// runWhileHeld waits until it gets the lease, runs job, and then releases the lease. While another process has the
// lease, it calls onStandby after each try. If the lease cannot be extended, job's context ends, and runWhileHeld
// returns the reason.
func (l lease) runWhileHeld(ctx context.Context, onStandby func(), job func(context.Context) error) error {
	for {
		held, err := l.takeOrExtend(ctx)
		if err != nil {
			return err
		}
		if held {
			break
		}
		onStandby()
		if !retry.Sleep(ctx, standbyInterval) {
			return nil
		}
	}
	defer l.release(ctx)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	ctx, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	renewer.Go(func() {
		for retry.Sleep(ctx, leaseRenewal) {
			if held, err := l.takeOrExtend(ctx); !held {
				lose(cmp.Or(err, errors.New("another process has taken over")))
			}
		}
	})
	err := job(ctx)
	return cmp.Or(context.Cause(ctx), err)
}

// takeOrExtend takes the lease if it is free, or extends it if it is this subscription's. It reports whether this
// subscription holds the lease afterwards.
func (l lease) takeOrExtend(ctx context.Context) (bool, error) {
	// A renewal starts leaseRenewal after the last one, so with this timeout it gives up when the lease would expire.
	ctx, cancel := context.WithTimeout(ctx, leaseDuration-leaseRenewal)
	defer cancel()
	switch holder, err := l.client.Get(ctx, l.key).Result(); {
	case errors.Is(err, redis.Nil):
		return l.take(ctx)
	case holder != l.token: // Another process holds the lease, or GET failed.
		return false, err
	}
	return l.client.PExpire(ctx, l.key, leaseDuration).Result()
}

// take takes the lease unless another process has just done so. A lease that a full server cannot store counts as taken.
func (l lease) take(ctx context.Context) (bool, error) {
	set := l.client.SetArgs(ctx, l.key, l.token, redis.SetArgs{Mode: "nx", TTL: leaseDuration})
	switch err := despiteMaxmemory(ctx, l.client, l.key, set); {
	case err == nil, redis.IsOOMError(err):
		return true, nil
	case errors.Is(err, redis.Nil):
		return false, nil
	default:
		return false, err
	}
}

// release deletes the lease if this subscription holds it. That only saves the next reader the wait for its expiry, so
// errors are ignored.
func (l lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if l.client.Get(ctx, l.key).Val() == l.token {
		l.client.Del(ctx, l.key)
	}
}
