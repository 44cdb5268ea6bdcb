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
// is being created or a leader elected, it tries again for up to five seconds.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(awaitingLeaders{p}, topic, messages)
}

const leaderPatience = 5 * time.Second

// awaitingLeaders stands in for the forwarder's retries, which Publish does not have.
type awaitingLeaders struct{ *Publisher }

func (a awaitingLeaders) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes := slices.Repeat([]error{transports.ErrNotSent}, len(messages))
	// The outcomes tell how it ended.
	_, _ = backoff.Retry(ctx, func() (done struct{}, _ error) {
		var owed []transports.Message
		var positions []int
		for i, outcome := range outcomes {
			if outcome != nil {
				owed, positions = append(owed, messages[i]), append(positions, i)
			}
		}
		for i, outcome := range a.Publisher.PublishBatch(ctx, owed) {
			outcomes[positions[i]] = outcome
		}
		if slices.ContainsFunc(outcomes, lacksLeader) && !slices.ContainsFunc(outcomes, isLasting) {
			return done, transports.ErrPartitionUnavailable
		}
		return done, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(leaderPatience))
	return outcomes
}

func lacksLeader(outcome error) bool {
	return errors.Is(outcome, transports.ErrPartitionUnavailable) || isAny(outcome, sarama.ErrLeaderNotAvailable, sarama.ErrUnknownTopicOrPartition)
}

func isLasting(outcome error) bool {
	return outcome != nil && !errors.Is(outcome, transports.ErrNotSent) && !lacksLeader(outcome)
}
