package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// Subscriber is a [transports.Subscriber] for Kafka. A consumer is a consumer group that
// starts at the oldest offset, and has one message in hand per partition.
type Subscriber struct {
	brokers       []string
	sarama        sarama.Config
	unmarshaler   wmkafka.Unmarshaler
	consumer      string
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return NewSubscriber(config, subscriber)
}

// NewSubscriber returns a subscriber. It needs [Config.Brokers], since consumer groups
// cannot share a client. A Marshaler that is also an Unmarshaler is used as one.
func NewSubscriber(config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if len(config.Brokers) == 0 || config.Client != nil {
		return nil, errors.New("kafka: a subscriber makes its own connections; set Brokers and not Client")
	}
	client, err := config.clientSettings()
	if err != nil {
		return nil, err
	}
	s := &Subscriber{
		brokers: slices.Clone(config.Brokers), sarama: *client, consumer: subscriber.Consumer,
		logger: cmp.Or(subscriber.Logger, slog.Default()), subscriptions: delivery.NewSubscriptions(),
	}
	s.unmarshaler, _ = config.Marshaler.(wmkafka.Unmarshaler)
	s.sarama.Consumer.Offsets.Initial = sarama.OffsetOldest
	s.sarama.Consumer.Offsets.AutoCommit.Enable = true // It commits only what has been marked.
	s.sarama.Consumer.IsolationLevel = sarama.ReadCommitted
	s.sarama.Consumer.Return.Errors = true
	s.sarama.Metadata.Retry.Max = max(s.sarama.Metadata.Retry.Max, 3) // A new topic has no leaders at first.
	if err := s.sarama.Validate(); err != nil {
		return nil, err
	}
	if err := settings.Consumer(s.consumer); err != nil {
		return nil, err
	}
	return s, nil
}

// Subscribe implements Watermill's subscriber. It waits for a topic that does not exist yet.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	client, err := connect(ctx, s.brokers, s.sarama, topic)
	if err != nil {
		return nil, err
	}
	_ = client.Close() // It has shown that the cluster answers. Each session has its own.
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(working func()) error {
			err := s.takePart(ctx, topic, member{subscriber: s, out: out, working: working})
			if isDisconnect(err) { // These settings have connected before, so they are not the cause.
				return fmt.Errorf("kafka: %w: %w", delivery.ErrDisconnected, err)
			}
			return readError(err)
		})
	})
}

// SubscribeInitialize creates the topic if it is missing, with the cluster's default
// number of partitions and replicas.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	client, err := connect(context.Background(), s.brokers, s.sarama, topic)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := client.Partitions(topic); !errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return readError(err)
	}
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err == nil {
		err = admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1}, false)
	}
	if err != nil && !errors.Is(err, sarama.ErrTopicAlreadyExists) {
		return fmt.Errorf("kafka: create topic %q: %w", topic, err)
	}
	return nil
}

// Close ends the subscriptions, commits their offsets and leaves the group. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}

// connect returns a client that has heard of the topic, or that it is missing.
func connect(ctx context.Context, brokers []string, config sarama.Config, topic string) (sarama.Client, error) {
	if !isLegalName(topic) {
		return nil, fmt.Errorf("kafka: %w: %q: %w", transports.ErrTopicRefused, topic, errIllegalName)
	}
	config.Metadata.Full = false // So that NewClient does not block.
	client, err := sarama.NewClient(brokers, &config)
	if err != nil {
		return nil, readError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	answer := make(chan error, 1)
	go func() { answer <- client.RefreshMetadata(topic) }()
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = fmt.Errorf("the cluster did not answer: %w", ctx.Err())
	}
	if err != nil && !isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable) {
		go client.Close() // It waits for a request that may hang.
		return nil, readError(err)
	}
	return client, nil
}

func readError(err error) error {
	switch {
	case err == nil:
		return nil
	case isAny(err, sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed):
		return fmt.Errorf("kafka: allow this user Read and Describe on the topic, and Read on the consumer's group: %w", err)
	}
	return fmt.Errorf("kafka: %w", classify(err))
}

// unmarshal never fails, since a record that cannot be delivered would stop its partition.
func (s *Subscriber) unmarshal(record *sarama.ConsumerMessage) *message.Message {
	if s.unmarshaler != nil {
		if msg, err := s.unmarshaler.Unmarshal(record); err == nil {
			return msg
		}
	}
	msg, _ := wmkafka.DefaultMarshaler{}.Unmarshal(record) // It takes any record.
	// Other producers, such as Debezium, have only these.
	msg.UUID = cmp.Or(msg.UUID, msg.Metadata[outbox.HeaderID])
	if _, set := msg.Metadata[outbox.HeaderAggregateID]; !set && len(record.Key) > 0 {
		msg.Metadata[outbox.HeaderAggregateID] = string(record.Key)
	}
	return msg
}
