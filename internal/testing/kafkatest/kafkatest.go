// Package kafkatest runs private Apache Kafka servers, clusters and Debezium connectors.
// It is apart from packages servers and testenv so that only the tests that use Kafka link its client.
package kafkatest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports/kafka"
)

var shared = testenv.Share(Start, "auto.create.topics.enable=false")

// Shared returns the server that the binary's tests share. A test that reconfigures its server uses [testenv.Own].
func Shared(tb testing.TB) *Server {
	tb.Helper()
	return shared.For(tb)
}

// URL has [testenv.Main] set KAFKA_URL to the shared server, for the Example function that the argument names.
func URL(example string) testenv.Variable { return testenv.BrokerURL(example, "KAFKA_URL", shared) }

// StockSubscriber returns Watermill's own ("stock") Kafka subscriber, and is a
// [stock.Opener]. The subscriber joins no consumer group.
func StockSubscriber(url string) (message.Subscriber, error) {
	config, err := kafka.ParseURL(url)
	if err != nil {
		return nil, err
	}
	config.Sarama.Consumer.Offsets.Initial = sarama.OffsetOldest
	// These retries outlast the election of a new topic's leaders.
	config.Sarama.Metadata.Retry.Max = 20
	config.Sarama.Metadata.Full = true
	subscriber, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: config.Brokers, OverwriteSaramaConfig: config.Sarama, Unmarshaler: wmkafka.DefaultMarshaler{},
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1},
	}, nil)
	return creatingSubscriber{subscriber}, err
}

// creatingSubscriber creates each topic before it subscribes, as the stock subscribers of the other brokers do.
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
