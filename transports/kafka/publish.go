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

// Publish implements Watermill's publisher, and waits for every acknowledgement.
// The record key is the message's aggregate_id header, if it has one. While a topic
// is being created or a leader elected, it tries again for up to five seconds. Under
// a quota it waits for up to 30 seconds for each thousand messages.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(retrying{p}, topic, messages)
}

const leaderPatience = 5 * time.Second

// retrying stands in for the forwarder's retries, which Publish does not have.
type retrying struct{ *Publisher }

func (r retrying) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes := slices.Repeat([]error{transports.ErrNotSent}, len(messages))
	giveUpAt := time.Now().Add(leaderPatience)
	// The outcomes tell how it ended.
	_, _ = backoff.Retry(ctx, func() (done struct{}, _ error) {
		var owed []transports.Message
		var positions []int
		for i, outcome := range outcomes {
			if outcome != nil {
				owed, positions = append(owed, messages[i]), append(positions, i)
			}
		}
		for i, outcome := range r.Publisher.PublishBatch(ctx, owed) {
			outcomes[positions[i]] = outcome
		}
		switch {
		case slices.ContainsFunc(outcomes, isLasting):
		case slices.ContainsFunc(outcomes, isThrottled):
			return done, transports.ErrThrottled
		case slices.ContainsFunc(outcomes, lacksLeader) && time.Now().Before(giveUpAt):
			return done, transports.ErrPartitionUnavailable
		}
		return done, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)))
	return outcomes
}

func isThrottled(outcome error) bool { return errors.Is(outcome, transports.ErrThrottled) }

func lacksLeader(outcome error) bool {
	return errors.Is(outcome, transports.ErrPartitionUnavailable) || isAny(outcome, sarama.ErrLeaderNotAvailable, sarama.ErrUnknownTopicOrPartition)
}

func isLasting(outcome error) bool {
	return outcome != nil && !errors.Is(outcome, transports.ErrNotSent) && !lacksLeader(outcome)
}
