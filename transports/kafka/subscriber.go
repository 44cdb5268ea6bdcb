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

const (
	// bufferedRecords is how many records of each partition wait between sarama and the dispatcher.
	bufferedRecords = 8
	// maxFetchBytes limits a broker's answer to one fetch. A larger record batch still comes, by itself.
	maxFetchBytes = 4 << 20
)

// Subscriber is a [transports.Subscriber] for Kafka. A consumer is a consumer group of the same name, which starts at
// the oldest offset. A partition's committed offset never passes a message that has not been acknowledged.
type Subscriber struct {
	brokers       []string
	sarama        sarama.Config
	unmarshaler   wmkafka.Unmarshaler
	consumer      string
	concurrency   int
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
	lag           *lagReader
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return NewSubscriber(config, subscriber)
}

// NewSubscriber returns a subscriber. It does not connect. It needs [Config.Brokers] and refuses a [Config.Client],
// since consumer groups cannot share a client. If [Config.Marshaler] is also an Unmarshaler, it decodes the records.
func NewSubscriber(config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if len(config.Brokers) == 0 || config.Client != nil {
		return nil, errors.New("kafka: a subscriber makes its own connections; set Brokers and not Client")
	}
	clientSettings, err := config.clientSettings()
	if err != nil {
		return nil, err
	}
	s := &Subscriber{
		brokers:       slices.Clone(config.Brokers),
		sarama:        *clientSettings,
		consumer:      subscriber.Consumer,
		concurrency:   subscriber.Concurrency,
		logger:        cmp.Or(subscriber.Logger, slog.Default()),
		subscriptions: delivery.NewSubscriptions(),
	}
	s.unmarshaler, _ = config.Marshaler.(wmkafka.Unmarshaler)
	s.sarama.Consumer.Offsets.Initial = sarama.OffsetOldest
	// Sarama commits only the offsets that are marked as done, and a record's offset is marked only after the handler's ack.
	s.sarama.Consumer.Offsets.AutoCommit.Enable = true
	s.sarama.Consumer.IsolationLevel = sarama.ReadCommitted
	s.sarama.Consumer.Return.Errors = true
	s.sarama.Metadata.Retry.Max = max(s.sarama.Metadata.Retry.Max, 3) // A new topic has no leaders at first.
	// Sarama buffers a number of records for each partition, whatever their size, and each keeps its whole fetch in memory.
	s.sarama.ChannelBufferSize = min(s.sarama.ChannelBufferSize, bufferedRecords)
	s.sarama.Consumer.Fetch.MaxBytes = min(s.sarama.Consumer.Fetch.MaxBytes, maxFetchBytes)
	s.sarama.Consumer.Fetch.Max = 0 // Sarama would skip a record that is larger than this.
	if err := s.sarama.Validate(); err != nil {
		return nil, err
	}
	if err := settings.Consumer(s.consumer); err != nil {
		return nil, err
	}
	if err := settings.Within("Concurrency", s.concurrency, 0, transports.MaxConcurrency); err != nil {
		return nil, err
	}
	s.lag = newLagReader(func() []string { return s.brokers }, s.sarama)
	return s, nil
}

// Subscribe implements Watermill's subscriber. It waits for a topic that does not exist yet.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	client, err := connect(ctx, s.brokers, s.sarama, topic)
	if err != nil {
		return nil, err
	}
	_ = client.Close() // This client only showed that the cluster answers. Each session makes its own clients.
	delivery.NameConsumer(ctx, s.consumer)
	dispatcher := delivery.NewDispatcher(ctx, s.concurrency)
	return s.subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		logger := s.logger.With("topic", topic)
		delivery.KeepRunning(ctx, logger, func(markHealthy func()) error {
			err := s.runMember(ctx, groupHandler{
				subscriber: s, topic: topic, logger: logger, dispatcher: dispatcher, markHealthy: markHealthy,
			})
			if errors.Is(err, errTopicChanged) {
				logger.WarnContext(ctx, "outbox: joining the consumer group afresh", "cause", err)
				return nil
			}
			// readError would blame the TLS or SASL settings for a disconnection, but those have worked above.
			if isDisconnect(err) {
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
	s.lag.close()
	return nil
}

// connect returns a new client once the cluster has answered a request for the topic's metadata. A topic that is
// missing, or has no leader yet, is no error. The caller closes the client.
func connect(ctx context.Context, brokers []string, config sarama.Config, topic string) (sarama.Client, error) {
	if !isLegalName(topic) {
		return nil, fmt.Errorf("kafka: %w: %q: %w", transports.ErrTopicRefused, topic, errIllegalName)
	}
	config.Metadata.Full = false // Otherwise NewClient would fetch metadata itself, with no regard for ctx.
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
	if err != nil && !hasErrorCode(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable) {
		go client.Close() // Close waits for the request under way, which may hang.
		return nil, readError(err)
	}
	return client, nil
}

// readError adds the cause and the cure to a subscriber's error. Nil stays nil.
func readError(err error) error {
	switch {
	case err == nil:
		return nil
	case hasErrorCode(err, sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed):
		return fmt.Errorf("kafka: allow this user Read and Describe on the topic, and Read on the consumer's group: %w", err)
	}
	return fmt.Errorf("kafka: %w", classify(err))
}

// unmarshal turns a record into a message. If the custom unmarshaler fails, it falls back on Watermill's default
// layout, because a record that could not be delivered would stop its partition for good.
func (s *Subscriber) unmarshal(record *sarama.ConsumerMessage) *message.Message {
	if s.unmarshaler != nil {
		if msg, err := s.unmarshaler.Unmarshal(record); err == nil {
			if s.concurrency > 0 { // The partition no longer keeps records with the same key in order.
				keyByRecord(msg, record)
			}
			return msg
		}
	}
	msg, _ := wmkafka.DefaultMarshaler{}.Unmarshal(record) // The default unmarshaler never fails.
	// A record from another producer, such as Debezium, may have its id only in the id header.
	msg.UUID = cmp.Or(msg.UUID, msg.Metadata[outbox.HeaderID])
	keyByRecord(msg, record)
	return msg
}

// keyByRecord gives a message that has no aggregate id its record's key as one.
func keyByRecord(msg *message.Message, record *sarama.ConsumerMessage) {
	if _, set := msg.Metadata[outbox.HeaderAggregateID]; !set && len(record.Key) > 0 {
		msg.Metadata[outbox.HeaderAggregateID] = string(record.Key)
	}
}
