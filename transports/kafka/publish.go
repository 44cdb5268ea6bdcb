package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
)

// Publish implements Watermill's publisher, and waits for every acknowledgement. The record key is the message's
// aggregate_id header, if it has one.
//
// While a topic is being created or a leader is being elected, Publish tries again for up to five seconds. While a
// quota throttles it, Publish waits for up to 30 seconds for each thousand messages.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(retryingPublisher{p}, topic, messages)
}

// maxLeaderWait is how long Publish keeps trying a partition that has no leader.
const maxLeaderWait = 5 * time.Second

// retryingPublisher adds retries to PublishBatch. Publish needs them, because its messages do not come from the outbox,
// whose forwarder would send them again.
type retryingPublisher struct{ *Publisher }

// PublishBatch sends the unacknowledged messages again for as long as all failures are of a kind that passes by itself:
// a throttle until ctx ends, and a missing leader for maxLeaderWait.
func (r retryingPublisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes := slices.Repeat([]error{transports.ErrNotSent}, len(messages))
	giveUpAt := time.Now().Add(maxLeaderWait)
	// An error from attempt only tells backoff.Retry to call it again. Each message's own error, or nil, is in outcomes.
	attempt := func() (done struct{}, _ error) {
		r.sendUnacknowledged(ctx, messages, outcomes)
		switch {
		case slices.ContainsFunc(outcomes, isFinalFailure):
			return done, nil
		case slices.ContainsFunc(outcomes, isThrottled):
			return done, transports.ErrThrottled
		case slices.ContainsFunc(outcomes, lacksLeader) && time.Now().Before(giveUpAt):
			return done, transports.ErrPartitionUnavailable
		}
		return done, nil
	}
	_, _ = backoff.Retry(ctx, attempt, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)))
	return outcomes
}

// sendUnacknowledged sends the messages whose outcome is an error, and replaces those outcomes with the new ones.
func (r retryingPublisher) sendUnacknowledged(ctx context.Context, messages []transports.Message, outcomes []error) {
	var unacknowledged []transports.Message
	var positions []int
	for i, outcome := range outcomes {
		if outcome != nil {
			unacknowledged = append(unacknowledged, messages[i])
			positions = append(positions, i)
		}
	}
	for i, outcome := range r.Publisher.PublishBatch(ctx, unacknowledged) {
		outcomes[positions[i]] = outcome
	}
}

func isThrottled(outcome error) bool { return errors.Is(outcome, transports.ErrThrottled) }

func lacksLeader(outcome error) bool {
	return errors.Is(outcome, transports.ErrPartitionUnavailable) ||
		hasErrorCode(outcome, sarama.ErrLeaderNotAvailable, sarama.ErrUnknownTopicOrPartition)
}

// isFinalFailure reports whether an outcome is a failure that Publish does not retry.
func isFinalFailure(outcome error) bool {
	return outcome != nil && !errors.Is(outcome, transports.ErrNotSent) && !lacksLeader(outcome)
}
