// Package delivery holds what all subscribers share: a lifetime, redelivery after a
// nack, and reconnecting.
package delivery

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/support/retry"
)

// SetupTimeout is how long a broker may take over starting a subscription.
const SetupTimeout = 15 * time.Second

// Subscriptions is a subscriber's running subscriptions.
type Subscriptions struct {
	mu      sync.Mutex
	open    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// NewSubscriptions returns an empty set.
func NewSubscriptions() *Subscriptions {
	s := &Subscriptions{}
	s.open, s.end = context.WithCancel(context.Background())
	return s
}

// Start calls run in the background, with a context that also ends on Close. The channel closes when run returns.
func (s *Subscriptions) Start(ctx context.Context, run func(context.Context, chan<- *message.Message)) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, errors.New("the subscriber is closed")
	}
	out := make(chan *message.Message)
	s.running.Go(func() {
		defer close(out)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.open, cancel)()
		run(ctx, out)
	})
	return out, nil
}

// Close ends the subscriptions and waits for them. It is safe to repeat.
func (s *Subscriptions) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.running.Wait()
}

// SendUntilAcked delivers a message until it is acknowledged, and reports whether it was before
// ctx ended. A nack never goes back to the broker, which could let later messages pass.
func SendUntilAcked(ctx context.Context, out chan<- *message.Message, msg *message.Message) bool {
	for nacks := 1; ctx.Err() == nil; nacks++ {
		if SendOnce(ctx, out, msg.Copy()) {
			return true
		}
		retry.Sleep(ctx, retry.OutageDelay(nacks))
	}
	return false
}

// SendOnce delivers a message once, with a context that ends with the answer, and reports whether that was an ack.
func SendOnce(ctx context.Context, out chan<- *message.Message, msg *message.Message) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
		return false
	}
	return AwaitAck(ctx, msg)
}

// AwaitAck waits for an ack, a nack or the end of ctx, and reports whether there was an ack.
func AwaitAck(ctx context.Context, msg *message.Message) bool {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	select {
	case <-msg.Acked(): // It wins over a stop at the same moment, which saves a duplicate.
		return true
	default:
		return false
	}
}

// ErrDisconnected is wrapped by a session whose working connection was closed. Brokers and load
// balancers close idle ones, so that alone is no outage.
var ErrDisconnected = errors.New("the connection was closed")

// KeepRunning runs one session after another until ctx ends, backing off while they fail.
// A session calls working once it is in touch with its server. [ErrDisconnected] is logged
// as a failure only if it follows another within a few seconds.
func KeepRunning(ctx context.Context, logger *slog.Logger, session func(working func()) error) {
	trouble := retry.NewFailureLog(logger, "outbox: a subscription failed; retrying", "outbox: the subscription is back")
	for failures := 0; retry.Sleep(ctx, retry.OutageDelay(failures)); {
		began := time.Now()
		err := session(trouble.Recovered)
		if err == nil || time.Since(began) > retry.MaxOutageDelay {
			failures = 0
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		if failures++; failures == 1 && errors.Is(err, ErrDisconnected) {
			logger.InfoContext(ctx, "outbox: a subscription is reconnecting", "cause", err)
		} else {
			trouble.Failed(err)
		}
	}
}
