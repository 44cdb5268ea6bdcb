package routing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/transports"
)

// The forwarder, which sends the outbox's events and retries them, takes a router for a single broker. When one of
// several brokers goes down, it would therefore either slow all topics down, or blame the events that fail while others
// get through. So each broker has a circuit breaker:
//
//  1. A broker stores nothing of a batch, and reports [transports.ErrUnavailable]. A goroutine starts to ping it.
//  2. Once a ping has failed, the broker's topics get [transports.ErrTopicRefused] without being sent anywhere. The
//     forwarder pauses just those topics, and tries them again from time to time.
//  3. When a ping succeeds, the goroutine ends, and the forwarder's next try goes through.

const (
	pingTimeout  = 5 * time.Second
	pingInterval = 250 * time.Millisecond
	// watchIdleTimeout is how long the pings go on after the last batch that needed the broker. A router has no Close,
	// so this is what ends the goroutine once the router is out of use.
	watchIdleTimeout = 15 * time.Second
)

// broker is one of a router's transports, with its circuit breaker.
type broker struct {
	name      string
	transport transports.Transport
	// isWatched is set while a goroutine pings the broker.
	isWatched atomic.Bool
	// lastNeeded is when a batch last had messages for the broker while it seemed to be down.
	lastNeeded atomic.Pointer[time.Time]
	// outage is the error of the last ping while the broker is down, and nil otherwise.
	outage atomic.Pointer[string]
}

// named puts the broker's name in front of an error. Nil stays nil.
func (b *broker) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("broker %q: %w", b.name, err)
}

// refusal returns a [transports.ErrTopicRefused] while the broker is known to be down, and otherwise nil. Sending to a
// broker that is down would hold up the whole batch. And if a topic also goes to other brokers, each retry would give
// them the same events again.
func (b *broker) refusal() error {
	cause := b.outage.Load()
	if cause == nil {
		return nil
	}
	b.lastNeeded.Store(new(time.Now()))
	return b.named(fmt.Errorf("%w: %s", transports.ErrTopicRefused, *cause))
}

// safeguards keep one broker's failure from being misread because the router has others.
type safeguards struct {
	// breaksCircuit has the broker watched after an outage. sparesAttempts keeps its unclassified errors from counting
	// against events.
	breaksCircuit, sparesAttempts bool
}

// publish sends messages to the broker, and returns exactly one outcome for each, with the broker's name in every error.
func (b *broker) publish(ctx context.Context, messages []transports.Message, protect safeguards) []error {
	outcomes := slices.Clone(b.transport.PublishBatch(ctx, messages))
	if len(outcomes) != len(messages) {
		miscounted := fmt.Errorf("%w: %d outcomes for %d messages", transports.ErrUnavailable, len(outcomes), len(messages))
		outcomes = slices.Repeat([]error{miscounted}, len(messages))
	}
	// A router with only one broker needs no circuit breaker: the forwarder backs off on every topic, which is right then.
	storedNothing := !slices.Contains(outcomes, nil)
	for i, outcome := range outcomes {
		switch {
		case protect.breaksCircuit && storedNothing && errors.Is(outcome, transports.ErrUnavailable):
			b.watch(context.WithoutCancel(ctx))
		case protect.sparesAttempts && storedNothing && !hasKnownScope(outcome):
			// The forwarder would take the other brokers' acknowledgements as proof that this broker works, and count
			// an unclassified error against the event's limited attempts. Reported as a partition's failure, the error
			// costs the event no attempt.
			outcome = fmt.Errorf("%w: %w", transports.ErrPartitionUnavailable, outcome)
		}
		outcomes[i] = b.named(outcome)
	}
	return outcomes
}

// hasKnownScope reports whether the transport has classified a failure as that of a partition, a topic or a message.
func hasKnownScope(outcome error) bool {
	return errors.Is(outcome, transports.ErrPartitionUnavailable) || errors.Is(outcome, transports.ErrTopicRefused) ||
		errors.Is(outcome, transports.ErrRejected) || errors.Is(outcome, transports.ErrNotSent)
}

// watch pings the broker in the background, and marks it as down while the pings fail. The pings end when one succeeds
// or is unsupported, or when no batch has needed the broker for watchIdleTimeout. A second call meanwhile does nothing.
func (b *broker) watch(ctx context.Context) {
	if b.isWatched.Swap(true) {
		return
	}
	b.lastNeeded.Store(new(time.Now()))
	go func() {
		defer b.isWatched.Store(false)
		defer b.outage.Store(nil)
		for time.Since(*b.lastNeeded.Load()) < watchIdleTimeout {
			pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
			err := b.transport.Ping(pingCtx)
			cancel()
			if err == nil || errors.Is(err, errors.ErrUnsupported) {
				return
			}
			b.outage.Store(new(err.Error()))
			time.Sleep(pingInterval)
		}
	}()
}
