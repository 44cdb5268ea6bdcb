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

const (
	leaseDuration = 5 * time.Second
	leaseRenewal  = time.Second
	standByPause  = 250 * time.Millisecond
)

// lease picks the process that reads a group. Two at once would only cause duplicates,
// so its steps need not be atomic.
type lease struct {
	client     redis.UniversalClient
	key, token string
}

// during waits for the lease, and runs a job for as long as it keeps it.
func (l lease) during(ctx context.Context, standingBy func(), job func(context.Context) error) error {
	for {
		held, err := l.hold(ctx)
		if err != nil {
			return err
		}
		if held {
			break
		}
		if standingBy(); !retry.Sleep(ctx, standByPause) {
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
			if held, err := l.hold(ctx); !held {
				lose(cmp.Or(err, errors.New("another process has taken over")))
			}
		}
	})
	err := job(ctx)
	return cmp.Or(context.Cause(ctx), err)
}

// hold takes the lease or extends it.
func (l lease) hold(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseDuration-leaseRenewal)
	defer cancel()
	switch holder, err := l.client.Get(ctx, l.key).Result(); {
	case errors.Is(err, redis.Nil):
		return l.client.SetNX(ctx, l.key, l.token, leaseDuration).Result()
	case holder != l.token:
		return false, err
	}
	return l.client.PExpire(ctx, l.key, leaseDuration).Result()
}

// release only saves the next reader a wait, so it may fail.
func (l lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parting)
	defer cancel()
	if l.client.Get(ctx, l.key).Val() == l.token {
		l.client.Del(ctx, l.key)
	}
}
