package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/transports"
)

// Tail implements [transports.Subscriber]. It joins no group and creates no topic. It reads the partitions that the
// topic has at the start, and ends if any of them can be read no further.
func (s *Subscriber) Tail(
	ctx context.Context, topic string, options transports.TailOptions,
) (<-chan *message.Message, error) {
	config := s.sarama
	config.Metadata.AllowAutoTopicCreation = false
	// Nothing here reads sarama's channel of errors, and a full channel would block the partition's reader.
	config.Consumer.Return.Errors = false
	client, err := connect(ctx, s.brokers, config, topic)
	if err != nil {
		return nil, err
	}
	readers, err := readPartitions(ctx, client, topic, options)
	closeAll := func() {
		for _, reader := range readers {
			_ = reader.Close() // A tail has no offsets to commit, so a failure here loses nothing.
		}
		_ = client.Close()
	}
	if err != nil {
		closeAll()
		return nil, readError(err)
	}
	out, err := s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		defer closeAll()
		s.deliverPartitions(ctx, readers, out)
	})
	if err != nil {
		closeAll()
	}
	return out, err
}

// deliverPartitions sends the records of all the readers to out, until ctx ends or one of the readers stops.
func (s *Subscriber) deliverPartitions(ctx context.Context, readers []sarama.PartitionConsumer, out chan<- *message.Message) {
	ctx, stopAll := context.WithCancel(ctx)
	defer stopAll()
	var reading sync.WaitGroup
	for _, reader := range readers {
		reading.Go(func() {
			defer stopAll()
			stopWatching := context.AfterFunc(ctx, reader.AsyncClose)
			defer stopWatching()
			for record := range reader.Messages() {
				delivery.SendUntilAcked(ctx, out, s.unmarshal(record))
			}
		})
	}
	reading.Wait()
}

// readPartitions starts a reader for each of a topic's partitions. With an error it also returns the readers that it
// has started, for the caller to close.
func readPartitions(
	ctx context.Context, client sarama.Client, topic string, options transports.TailOptions,
) (readers []sarama.PartitionConsumer, _ error) {
	partitions, err := client.Partitions(topic)
	if err != nil {
		return nil, err
	}
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return nil, err
	}
	offset := sarama.OffsetNewest
	if options.FromStart {
		offset = sarama.OffsetOldest
	}
	for _, partition := range partitions {
		start := func() (sarama.PartitionConsumer, error) {
			reader, err := consumer.ConsumePartition(topic, partition, offset)
			if err != nil && !hasErrorCode(err, partitionFaults...) {
				err = backoff.Permanent(err)
			}
			return reader, err
		}
		// A new topic's partitions are announced a moment before their leaders serve them.
		reader, err := backoff.Retry(ctx, start,
			backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)),
			backoff.WithMaxElapsedTime(delivery.SetupTimeout))
		if err != nil {
			return readers, err
		}
		readers = append(readers, reader)
	}
	return readers, nil
}
