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

const (
	pingTimeout = 5 * time.Second
	pingPause   = 250 * time.Millisecond
	// watchFor is how long a broker that is down is pinged after it was last wanted.
	watchFor = 15 * time.Second
)

// broker keeps one transport's outage from looking like everyone's, or like an event's fault.
type broker struct {
	name      string
	transport transports.Transport
	watched   atomic.Bool
	wantedAt  atomic.Pointer[time.Time]
	outage    atomic.Pointer[string]
}

func (b *broker) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("broker %q: %w", b.name, err)
}

// refusal returns an error while the broker is known to be down. Trying it would hold
// up the batch, and give a mirror the same events again and again.
func (b *broker) refusal() error {
	cause := b.outage.Load()
	if cause == nil {
		return nil
	}
	b.wantedAt.Store(new(time.Now()))
	return b.named(fmt.Errorf("%w: %s", transports.ErrTopicRefused, *cause))
}

func (b *broker) publish(ctx context.Context, messages []transports.Message, hasPeers bool) []error {
	outcomes := slices.Clone(b.transport.PublishBatch(ctx, messages))
	if len(outcomes) != len(messages) {
		outcomes = slices.Repeat([]error{fmt.Errorf("%w: %d outcomes for %d messages", transports.ErrUnavailable, len(outcomes), len(messages))}, len(messages))
	}
	inDoubt := hasPeers && !slices.Contains(outcomes, nil)
	for i, outcome := range outcomes {
		switch {
		case inDoubt && errors.Is(outcome, transports.ErrUnavailable):
			b.watch(context.WithoutCancel(ctx))
		case inDoubt && !isClassified(outcome):
			// The forwarder would take another broker's acknowledgements for proof that this one works.
			outcome = fmt.Errorf("%w: %w", transports.ErrPartitionUnavailable, outcome)
		}
		outcomes[i] = b.named(outcome)
	}
	return outcomes
}

func isClassified(outcome error) bool {
	return slices.ContainsFunc([]error{transports.ErrPartitionUnavailable, transports.ErrTopicRefused, transports.ErrRejected, transports.ErrNotSent},
		func(class error) bool { return errors.Is(outcome, class) })
}

// watch pings the broker in the background until it answers.
func (b *broker) watch(ctx context.Context) {
	if b.watched.Swap(true) {
		return
	}
	b.wantedAt.Store(new(time.Now()))
	go func() {
		defer b.watched.Store(false)
		defer b.outage.Store(nil)
		for ; time.Since(*b.wantedAt.Load()) < watchFor; time.Sleep(pingPause) {
			ping, cancel := context.WithTimeout(ctx, pingTimeout)
			err := b.transport.Ping(ping)
			cancel()
			if err == nil || errors.Is(err, errors.ErrUnsupported) {
				return
			}
			b.outage.Store(new(err.Error()))
		}
	}()
}
