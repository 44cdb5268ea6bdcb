package health

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// lagsAtOnce is how many questions a broker is asked at a time.
const lagsAtOnce = 8

// AskBroker fills in the lags that a broker tells within a time-out, and returns each subscription's error or nil.
// It keeps a reported lag that is larger, since RabbitMQ's own count leaves out what a process has read ahead.
func AskBroker(
	ctx context.Context, broker transports.Transport, timeout time.Duration, subscriptions []*store.SubscriptionStatus,
) []error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	failures := make([]error, len(subscriptions))
	var asking errgroup.Group
	asking.SetLimit(lagsAtOnce)
	for i, s := range subscriptions {
		asking.Go(func() error {
			lag, err := transports.Lag(ctx, broker, s.Consumer, s.Topic)
			if failures[i] = err; err == nil && (s.LagMessages == nil || lag > *s.LagMessages) {
				s.LagMessages = &lag
			}
			return nil
		})
	}
	_ = asking.Wait() // One failure must not hide the other answers, so the errors are in failures.
	return failures
}

// missedTimeout is short, so that a broker which is down does not hold up a status or make a scrape time out.
const missedTimeout = 2 * time.Second

// AskAboutMissed fills in the lags of the subscriptions that [IsMissed] picks, since those have no process to report one.
// It returns the first failure. A broker that is nil, or cannot tell lags, is not one.
func AskAboutMissed(ctx context.Context, broker transports.Transport, subscriptions []store.SubscriptionStatus) error {
	var missed []*store.SubscriptionStatus
	for i, s := range subscriptions {
		if IsMissed(s) {
			missed = append(missed, &subscriptions[i])
		}
	}
	for _, err := range AskBroker(ctx, broker, missedTimeout, missed) {
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}
