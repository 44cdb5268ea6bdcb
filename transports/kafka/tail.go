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

// Tail implements [transports.Subscriber]. It joins no group and creates no topic.
func (s *Subscriber) Tail(ctx context.Context, topic string, options transports.TailOptions) (<-chan *message.Message, error) {
	config := s.sarama
	config.Metadata.AllowAutoTopicCreation, config.Consumer.Return.Errors = false, false
	client, err := connect(ctx, s.brokers, config, topic)
	if err != nil {
		return nil, err
	}
	readers, err := readPartitions(ctx, client, topic, options)
	closeAll := func() {
		for _, reader := range readers {
			_ = reader.Close() // Nothing is owed to anyone.
		}
		_ = client.Close()
	}
	if err != nil {
		closeAll()
		return nil, readError(err)
	}
	out, err := s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		defer closeAll()
		ctx, end := context.WithCancel(ctx)
		defer end()
		var partitions sync.WaitGroup
		defer partitions.Wait()
		for _, reader := range readers {
			partitions.Go(func() {
				defer end()
				defer context.AfterFunc(ctx, reader.AsyncClose)()
				for record := range reader.Messages() {
					delivery.SendUntilAcked(ctx, out, s.unmarshal(record))
				}
			})
		}
	})
	if err != nil {
		closeAll()
	}
	return out, err
}

func readPartitions(ctx context.Context, client sarama.Client, topic string, options transports.TailOptions) (readers []sarama.PartitionConsumer, _ error) {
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
		// A new topic's partitions are announced a moment before their leaders serve them.
		reader, err := backoff.Retry(ctx, func() (sarama.PartitionConsumer, error) {
			reader, err := consumer.ConsumePartition(topic, partition, offset)
			if err != nil && !isAny(err, partitionFaults...) {
				err = backoff.Permanent(err)
			}
			return reader, err
		}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(delivery.SetupTimeout))
		if err != nil {
			return readers, err
		}
		readers = append(readers, reader)
	}
	return readers, nil
}
