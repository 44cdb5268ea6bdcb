package forwarder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// sender is a goroutine that takes batches from the planner, which decides what the relay does next,
// publishes them, and brings back each event's outcome: nil or an error.
type sender struct {
	*term
	outlet *outlet
	// outageLog tells of the outlet's failures and recoveries.
	outageLog *retry.FailureLog
}

// start runs up to count senders in the group. Each starts the next when it gets its first batch, so that a tenant
// with one event does not cost a hundred goroutines.
func (s sender) start(ctx, grace context.Context, senders group, count int) {
	if count > 0 {
		senders.Go(func() { s.run(ctx, grace, sync.OnceFunc(func() { s.start(ctx, grace, senders, count-1) })) })
	}
}

// run starts batches until ctx ends. A batch that has started uses the context grace, which lasts
// a while after ctx, so that its outcome is known.
func (s sender) run(ctx, grace context.Context, startNextSender func()) {
	for ctx.Err() == nil {
		b, retryAt := s.nextBatch(time.Now())
		if b == nil {
			s.env.await(ctx.Done(), retryAt, s.outlet.wake, nil)
			continue
		}
		startNextSender()
		s.outlet.wake.raise() // There may be enough for another sender too.
		outcomes := s.publish(grace, b)
		s.telemetry.recordLags(grace, b, outcomes)
		broker := s.brokerHealth(ctx, outcomes)
		news := s.planner.finishBatch(s.outlet, b, outcomes, broker, time.Now())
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
	return s.planner.nextBatch(s.outlet, now)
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
	outcomes = s.outlet.transport.PublishBatch(ctx, messages)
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
	switch err := s.outlet.transport.Ping(ctx); {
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
		s.outageLog.Recovered()
	}
	if news.outage != nil {
		s.outageLog.Failed(news.outage)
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
