package kafka

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// takePart stays in the consumer's group, through rebalances, until ctx ends or something fails.
func (s *Subscriber) takePart(ctx context.Context, topic string, m member) error {
	config := s.sarama
	fetching, err := sarama.NewClient(s.brokers, &config)
	if err != nil {
		return err
	}
	defer fetching.Close()
	coordinating, err := sarama.NewClient(s.brokers, &config)
	if err != nil {
		return err
	}
	defer coordinating.Close()
	group, err := sarama.NewConsumerGroupFromClient(s.consumer, groupClient{Client: fetching, coordinating: coordinating})
	if err != nil {
		return err
	}
	defer group.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		// Sarama would retry some of these for ever, and unseen.
		for err := range group.Errors() {
			if !isAny(err, sarama.ErrRebalanceInProgress, sarama.ErrIllegalGeneration, sarama.ErrNotLeaderForPartition) {
				fail(err)
			}
		}
	}()
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{topic}, m); err != nil {
			fail(err)
		}
	}
	return context.Cause(ctx)
}

// groupClient talks to the group's coordinator over connections of their own. Sarama would use
// the one that fetches from that broker, where a quota's throttle holds up the heartbeats until
// the member is expelled.
type groupClient struct {
	sarama.Client
	coordinating sarama.Client
}

func (c groupClient) Coordinator(group string) (*sarama.Broker, error) {
	return c.coordinating.Coordinator(group)
}

func (c groupClient) RefreshCoordinator(group string) error {
	return c.coordinating.RefreshCoordinator(group)
}

// member delivers the partitions that the group assigns to this process.
type member struct {
	subscriber *Subscriber
	out        chan<- *message.Message
	working    func()
}

func (m member) Setup(sarama.ConsumerGroupSession) error {
	m.working()
	return nil
}

func (member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case record, open := <-claim.Messages():
			if !open || !delivery.SendUntilAcked(session.Context(), m.out, m.subscriber.unmarshal(record)) {
				return nil
			}
			session.MarkMessage(record, "")
		case <-session.Context().Done():
			return nil
		}
	}
}
