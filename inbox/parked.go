package inbox

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// storeTimeout is the deadline of each call to the database outside a handler's transaction.
const storeTimeout = 15 * time.Second

func withTimeout[T any](ctx context.Context, storeCall func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}

// park stores a message for later, with its handler's error as the cause. That is nil if the handler has not run.
func (c *consumer) park(a *arrival, cause error) error {
	ctx, cancel := context.WithTimeout(a.lifetime, storeTimeout)
	defer cancel()
	if cause == nil {
		_, err := c.tables.Park(ctx, a.Message, nil)
		return err
	}
	failure := driver.HandlerFailure{Reason: retry.Reason(cause), Attempts: a.Attempts + 1, LetPass: c.config.LetPass}
	failure.Dead = isPermanent(cause) || failure.Attempts >= c.config.MaxAttempts
	failure.RetryIn = retry.Delay(failure.Attempts, c.config.RetryBackoff, c.config.MaxRetryBackoff)
	var stored bool
	var err error
	if a.isParked {
		stored, err = c.tables.Fail(ctx, a.MessageRef, failure)
	} else {
		stored, err = c.tables.Park(ctx, a.Message, &failure)
	}
	logger := c.config.Logger.With("id", a.ID, "topic", a.Topic, "cause", failure.Reason)
	if stored && failure.Dead {
		c.deadLetterLog.Do(func() { logger.ErrorContext(ctx, "outbox: dead letter; see `outbox dead list`") })
	} else if stored {
		c.retryLog.Do(func() {
			logger.WarnContext(ctx, "outbox: the handler failed; its key waits",
				"retry_in", failure.RetryIn.Round(time.Millisecond))
		})
	}
	return err
}

// offerParked polls for the topic's keys whose first parked message is due. It works on as many of them at
// once as the subscription's concurrency allows, so a slow key does not keep the others from their retries.
func (s *subscription) offerParked(ctx context.Context, handle func(*arrival) bool) {
	var workers sync.WaitGroup
	defer workers.Wait()
	freeWorkers := make(delivery.Slots, s.concurrency())
	var keysInHand sync.Map
	anyMoved := make(chan struct{}, 1)
	failures := 0
	s.awaitRedeliveries(ctx)
	for ctx.Err() == nil {
		keys, err := withTimeout(ctx, func(ctx context.Context) ([]uuid.UUID, error) { return s.tables.DueKeys(ctx, s.topic) })
		if err != nil {
			s.noteFailure(ctx, err)
			failures++
			retry.Sleep(ctx, retry.OutageDelay(failures))
			continue
		}
		failures = 0
		for _, key := range keys {
			if _, isInHand := keysInHand.LoadOrStore(key, true); isInHand || !freeWorkers.Acquire(ctx) {
				continue
			}
			workers.Go(func() {
				defer freeWorkers.Release()
				defer keysInHand.Delete(key)
				if s.offerKey(ctx, key, handle) {
					select {
					case anyMoved <- struct{}{}:
					default:
					}
				}
			})
		}
		select {
		case <-anyMoved: // More may be due than one poll lists.
			retry.Sleep(ctx, min(s.config.PollInterval, 10*time.Millisecond))
		case <-time.After(s.config.PollInterval):
		case <-ctx.Done():
		}
	}
}

// offerKey has a key's parked messages handled, in order. It stops after a hundred, so that a long queue does not starve
// other keys. It returns false if a message was not dealt with, or another process has it.
func (s *subscription) offerKey(ctx context.Context, key uuid.UUID, handle func(*arrival) bool) (moved bool) {
	const mostAtOnce = 100
	var last uuid.UUID
	for range mostAtOnce {
		parked, err := withTimeout(ctx, func(ctx context.Context) (*driver.Message, error) {
			return s.tables.Next(ctx, s.topic, key)
		})
		switch {
		case err != nil:
			s.noteFailure(ctx, err)
			return false
		case parked == nil:
			return true
		case parked.ID == last || !s.terms.Slots.Acquire(ctx):
			return false
		}
		last = parked.ID
		dealtWith := handle(&arrival{Message: *parked, isParked: true, subscription: s, lifetime: ctx})
		s.terms.Slots.Release()
		if !dealtWith {
			return false
		}
	}
	return true
}
