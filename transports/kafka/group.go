package kafka

import (
	"bytes"
	"context"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// A subscription is one member of a Kafka consumer group. The group assigns each partition to one member, which feeds
// its records to the dispatcher in order. After each ack, the member marks the partition's lowest unfinished offset.
// Sarama commits the marked offsets in the background, by default every second, and once more when the member gives its
// partitions up.
//
// Say that process A has had acks for offsets 5 and 7 of a partition, and a handler is at work on 6, when process B
// joins:
//
//  1. The group rebalances. A's session ends, and with it the context of message 6, whose ack no longer counts.
//  2. A commits 6 as the next offset to read, and joins again.
//  3. Whichever process is assigned the partition starts at 6, so 7 comes again.
//
// If A crashes instead, the partition's next owner starts at the last commit, so 5 may come again too. Either way no
// record is skipped.

// runMember joins the consumer's group and reads the topic, through any number of rebalances, until ctx ends or
// something fails. It leaves the group, and returns the cause.
func (s *Subscriber) runMember(ctx context.Context, topic string, handler groupHandler) error {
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
		// Sarama would retry some errors for ever without a word, so an error ends the membership and gets logged by
		// the caller. The exceptions are the normal signs of a rebalance and of a change of leader.
		for err := range group.Errors() {
			if !hasErrorCode(err, sarama.ErrRebalanceInProgress, sarama.ErrIllegalGeneration, sarama.ErrNotLeaderForPartition) {
				fail(err)
			}
		}
	}()
	for ctx.Err() == nil {
		// Consume returns at each rebalance, and the next call joins the group again.
		if err := group.Consume(ctx, []string{topic}, handler); err != nil {
			fail(err)
		}
	}
	return context.Cause(ctx)
}

// groupClient is a sarama client that reaches the group's coordinator through a second client. With one client,
// heartbeats would share a connection with the fetches from that broker, and a quota's throttle on the fetches would
// hold the heartbeats up until the member is expelled from the group.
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

// groupHandler is the [sarama.ConsumerGroupHandler] that delivers the partitions which the group assigns to this process.
type groupHandler struct {
	subscriber *Subscriber
	dispatcher *delivery.Dispatcher
	// markHealthy is called each time the member has joined the group.
	markHealthy func()
}

func (h groupHandler) Setup(sarama.ConsumerGroupSession) error {
	h.markHealthy()
	return nil
}

func (groupHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// ConsumeClaim delivers one partition's records in order, until the session ends. Sarama runs it once for each partition.
func (h groupHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	feed := h.dispatcher.NewFeed(session.Context())
	defer feed.Close() // Sarama makes its last commit after ConsumeClaim has returned.
	var unfinished unfinishedOffsets
	for {
		select {
		case record, open := <-claim.Messages():
			if !open {
				return nil
			}
			msg := h.subscriber.unmarshal(record)
			msg.Payload = bytes.Clone(msg.Payload) // A message that waits for long must not keep its whole fetch in memory.
			place := unfinished.add(record.Offset)
			if !feed.Add(msg, func() { session.MarkOffset(claim.Topic(), claim.Partition(), unfinished.finish(place), "") }) {
				return nil
			}
		case <-session.Context().Done():
			return nil
		}
	}
}
