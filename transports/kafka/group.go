package kafka

import (
	"bytes"
	"context"
	"log/slog"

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

// runMember joins the consumer's group and reads the topic, through any number of rebalances, until ctx ends,
// something fails or the topic changes. It leaves the group, and returns the cause.
func (s *Subscriber) runMember(ctx context.Context, handler groupHandler) error {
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
	if err := fetching.RefreshMetadata(handler.topic); err != nil { // This creates the topic, where the cluster does that.
		return err
	}
	handler.coordinating = coordinating
	if handler.state, err = readTopicState(coordinating, s.consumer, handler.topic); err != nil {
		return err
	}
	group, err := sarama.NewConsumerGroupFromClient(s.consumer, groupClient{Client: fetching, coordinating: coordinating})
	if err != nil {
		return err
	}
	defer group.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(handler.state.awaitChange(ctx, coordinating, s.consumer, handler.topic)) }()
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
		if err := group.Consume(ctx, []string{handler.topic}, handler); err != nil {
			fail(err)
		}
	}
	return context.Cause(ctx)
}

// groupHandler is the [sarama.ConsumerGroupHandler] that delivers the partitions which the group assigns to this process.
type groupHandler struct {
	subscriber *Subscriber
	topic      string
	logger     *slog.Logger
	dispatcher *delivery.Dispatcher
	// markHealthy is called each time the member has joined the group.
	markHealthy func()

	// runMember sets these two.
	coordinating sarama.Client
	state        topicState
}

// Setup sets back the assigned partitions whose committed offsets belong to an earlier topic of the same name.
func (h groupHandler) Setup(session sarama.ConsumerGroupSession) error {
	if partitions := session.Claims()[h.topic]; len(partitions) > 0 {
		committed, err := readCommitted(h.coordinating, h.subscriber.consumer, h.topic, partitions)
		if err != nil {
			return err
		}
		for partition, commit := range committed {
			isDisowned := h.state.disowns(commit)
			if isDisowned {
				h.logger.Warn("outbox: the committed offset is of a deleted topic of this name; reading from the oldest record",
					"partition", partition, "offset", commit.Offset)
			}
			// Kafka drops a deleted topic's offsets, and may have done so since sarama read them.
			if isDisowned || commit.Offset < 0 {
				session.ResetOffset(h.topic, partition, 0, h.state.commitNote())
			}
		}
	}
	h.markHealthy()
	return nil
}

func (groupHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// ConsumeClaim delivers one partition's records in order, until the session ends. Sarama runs it once for each partition.
func (h groupHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	feed := h.dispatcher.NewFeed(session.Context())
	defer feed.Close() // Sarama makes its last commit after ConsumeClaim has returned.
	var unfinished unfinishedOffsets
	partition, note := claim.Partition(), h.state.commitNote()
	hasNoOffset := claim.InitialOffset() == sarama.OffsetOldest
	if hasNoOffset {
		// Sarama also starts at the oldest record if the committed offset is past the end, but would then ignore every
		// mark below that offset.
		session.ResetOffset(h.topic, partition, 0, note)
	}
	for {
		select {
		case record, open := <-claim.Messages():
			if !open {
				return nil
			}
			if hasNoOffset {
				hasNoOffset = false
				h.logger.Info("outbox: reading a partition from its oldest record", "partition", partition,
					"cause", "the consumer or the partition is new, the topic was created anew, or the offset has expired")
			}
			msg := h.subscriber.unmarshal(record)
			msg.Payload = bytes.Clone(msg.Payload) // A message that waits for long must not keep its whole fetch in memory.
			place := unfinished.add(record.Offset)
			if !feed.Add(msg, func() { session.MarkOffset(h.topic, partition, unfinished.finish(place), note) }) {
				return nil
			}
		case <-session.Context().Done():
			return nil
		}
	}
}
