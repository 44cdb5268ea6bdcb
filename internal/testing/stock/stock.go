// Package stock opens Watermill's own subscribers, with their own unmarshalers, to
// show that the wire format needs nothing of ours to be read.
package stock

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
)

// Subscriber returns a subscriber that reads topics from their start, and creates
// them if need be. On RabbitMQ it reads the durable queue "<topic>_<name>".
func Subscriber(url, name string) (message.Subscriber, error) {
	switch urls.Scheme(url) {
	case "kafka", "kafkas":
		return kafkaSubscriber(url)
	case "amqp", "amqps":
		config, err := rabbitmq.ParseURL(url)
		if err != nil {
			return nil, err
		}
		config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicNameWithSuffix(name)
		config.Consume.Qos.PrefetchCount = 500
		return wmamqp.NewSubscriber(config, watermill.NopLogger{})
	default:
		options, _, err := redisstreams.ParseURL(url)
		if err != nil {
			return nil, err
		}
		return redisstream.NewSubscriber(redisstream.SubscriberConfig{
			Client: redis.NewClient(options), FanOutOldestId: "0", DisableIndefiniteInitialBlock: true,
		}, nil)
	}
}

func kafkaSubscriber(url string) (message.Subscriber, error) {
	config, err := kafka.ParseURL(url)
	if err != nil {
		return nil, err
	}
	config.Sarama.Consumer.Offsets.Initial = sarama.OffsetOldest
	// Enough to outlast the election of a new topic's leaders.
	config.Sarama.Metadata.Retry.Max, config.Sarama.Metadata.Full = 20, true
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: config.Brokers, OverwriteSaramaConfig: config.Sarama, Unmarshaler: wmkafka.DefaultMarshaler{},
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1},
	}, nil)
	return creatingSubscriber{subscriber}, err
}

type creatingSubscriber struct {
	*wmkafka.Subscriber
}

func (s creatingSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := s.SubscribeInitialize(topic); err != nil && !errors.Is(err, sarama.ErrTopicAlreadyExists) {
		return nil, err
	}
	// The stock subscriber gives up on a partition whose leader is not serving yet.
	_, err := backoff.Retry(ctx, func() (wmkafka.PartitionOffset, error) { return s.PartitionOffset(topic) },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(30*time.Second))
	if err != nil {
		return nil, err
	}
	return s.Subscriber.Subscribe(ctx, topic)
}
