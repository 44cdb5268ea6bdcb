package forwarder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// senders is the number of sender goroutines, and so the most batches in flight. With two, one batch is
// encoded while the broker stores the other.
const senders = 2

// sender is a goroutine that takes batches from the planner, which decides what the relay does next,
// publishes them, and brings back each event's outcome: nil or an error.
type sender struct {
	*term
}

// run starts batches until ctx ends. A batch that has started uses the context grace, which lasts
// a while after ctx, so that its outcome is known.
func (s sender) run(ctx, grace context.Context) {
	for ctx.Err() == nil {
		b, retryAt := s.nextBatch(time.Now())
		if b == nil {
			s.env.await(ctx.Done(), retryAt, s.wakeSender, nil)
			continue
		}
		s.wakeSender.raise() // There may be enough for the other sender too.
		outcomes := s.publish(grace, b)
		s.telemetry.recordLags(grace, b, outcomes)
		broker := s.brokerHealth(ctx, outcomes)
		news := s.planner.finishBatch(b, outcomes, broker, time.Now())
		s.logNews(news)
		s.wakeAcknowledger.raise()
		s.wakeReader.raise()
	}
}

// nextBatch returns no batch while the lease, the relay's timed claim on its share of the keys, has run out, since another
// relay may own the keys by then. It gives no time to retry then, because a renewal of the lease wakes the senders.
func (s sender) nextBatch(now time.Time) (b *batch, retryAt time.Time) {
	if s.lease.remaining(now) == 0 {
		return nil, time.Time{}
	}
	return s.planner.nextBatch(now)
}

// publish returns an outcome for each event of the batch. An event that cannot be made into a message fails without reaching
// the transport, and the later events of its key (its topic and aggregate id) are not sent, so that they do not overtake it.
func (s sender) publish(ctx context.Context, b *batch) []error {
	outcomes := make([]error, len(b.events))
	messages := make([]transports.Message, 0, len(b.events))
	var malformed *keyQueue
	for i, e := range b.events {
		if e.queue == malformed {
			outcomes[i] = transports.ErrNotSent
			continue
		}
		message, err := wire.Message(&e.Record, s.config.TopicPrefix)
		if err != nil {
			outcomes[i] = err
			malformed = e.queue
			continue
		}
		if s.tenant != "" {
			message.Message.Metadata[outbox.HeaderTenant] = s.tenant
		}
		messages = append(messages, message)
	}
	if len(messages) == 0 {
		return outcomes
	}
	var answers []error
	answers, b.timedOut = s.callTransport(ctx, messages)
	for i := range outcomes {
		if outcomes[i] == nil {
			outcomes[i] = answers[0]
			answers = answers[1:]
		}
	}
	return outcomes
}

// callTransport returns exactly one outcome for each message. If the transport returns too few or too many,
// none of its outcomes can be trusted, and every message fails with [transports.ErrUnavailable].
func (s sender) callTransport(ctx context.Context, messages []transports.Message) (outcomes []error, timedOut bool) {
	ctx, cancel := context.WithTimeout(ctx, s.config.PublishTimeout)
	defer cancel()
	finish := s.telemetry.beginSend(ctx, messages)
	outcomes = s.transport.PublishBatch(ctx, messages)
	timedOut = ctx.Err() != nil
	if len(outcomes) != len(messages) {
		miscounted := fmt.Errorf("%w: the transport gave %d outcomes for %d messages",
			transports.ErrUnavailable, len(outcomes), len(messages))
		outcomes = slices.Repeat([]error{miscounted}, len(messages))
	}
	finish(outcomes)
	return outcomes, timedOut
}

// brokerHealth pings the broker, but only if an outcome leaves open whether the broker or an event was at fault.
func (s sender) brokerHealth(ctx context.Context, outcomes []error) health {
	if !slices.ContainsFunc(outcomes, func(outcome error) bool { return classify(outcome).mayBeOutage() }) {
		return healthUnknown
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.config.PublishTimeout, retry.MaxOutageDelay))
	defer cancel()
	switch err := s.transport.Ping(ctx); {
	case err == nil:
		return brokerUp
	case errors.Is(err, errors.ErrUnsupported):
		return healthUnknown
	default:
		return brokerDown
	}
}

func (s sender) logNews(news batchNews) {
	if news.brokerWorks {
		s.log.broker.Recovered()
	}
	if news.outage != nil {
		s.log.broker.Failed(news.outage)
	}
	if news.throttle != nil {
		s.log.throttled(news.throttle)
	}
	if news.hasTopicChanges {
		s.logTopicChanges()
	}
}

func (s sender) logTopicChanges() {
	s.topicLog.Lock()
	defer s.topicLog.Unlock()
	for _, change := range s.planner.takeTopicChanges() {
		if change.isPaused {
			s.log.paused(change.topic, change.reason)
		} else {
			s.log.resumed(change.topic)
		}
	}
}
