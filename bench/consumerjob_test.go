package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/kafka"
)

// This file is the process of a consumer that is being measured. Its handler writes a row for each event.

const effectsTable = `
	CREATE TABLE effects (number bigserial, at timestamptz NOT NULL DEFAULT clock_timestamp(),
		id text NOT NULL, aggregate_id text NOT NULL, event_type text NOT NULL, sequence text NOT NULL, payload bytea NOT NULL)`

// consumerSettings describe our subscriber with an inbox, or Watermill's without one.
type consumerSettings struct {
	// Topic also names the consumer.
	Topic string
	Stock bool
	// Concurrency is, for Watermill, the number of subscriptions that share the topic.
	Concurrency int
	// BatchSize is 0 for a handler that takes one message.
	BatchSize int
	// Delay is how long the handler waits before it writes.
	Delay time.Duration
	// BlockedKey is an aggregate id whose handler never returns.
	BlockedKey string
}

func (c consumerSettings) consume(ctx context.Context, databaseURL, brokerURL string) error {
	config, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return err
	}
	config.MaxConns = int32(max(c.Concurrency, 4) + 1) // Kafka has a handler for each of four partitions.
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	if c.Stock {
		return c.consumeWithWatermill(ctx, pool, brokerURL)
	}
	return c.consumeWithInbox(ctx, pool, brokerURL)
}

func (c consumerSettings) consumeWithInbox(ctx context.Context, pool *pgxpool.Pool, brokerURL string) error {
	events, err := store.New(pool, store.Config{})
	if err != nil {
		return err
	}
	in, err := inbox.New(events, pool, inbox.Config{Consumer: c.Topic})
	if err != nil {
		return err
	}
	subscriber, err := brokers.OpenSubscriber(brokerURL, transports.SubscriberConfig{Consumer: c.Topic, Concurrency: c.Concurrency})
	if err != nil {
		return err
	}
	defer subscriber.Close()
	if c.BatchSize > 0 {
		return in.ConsumeBatches(ctx, subscriber, c.Topic, inbox.BatchConfig{Size: c.BatchSize}, copyEffects)
	}
	return in.Consume(ctx, subscriber, c.Topic, func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		return c.handle(ctx, tx, msg)
	})
}

func (c consumerSettings) consumeWithWatermill(ctx context.Context, pool *pgxpool.Pool, brokerURL string) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	for i := range c.Concurrency {
		subscriber, err := stockSubscriber(brokerURL, c.Topic)
		if err != nil {
			return err
		}
		router.AddConsumerHandler(fmt.Sprint(i), c.Topic, subscriber, func(msg *message.Message) error {
			return c.handle(msg.Context(), pool, msg)
		})
	}
	return router.Run(ctx)
}

// stockSubscriber is Watermill's own, as one member of a group that shares a topic from its start.
func stockSubscriber(url, topic string) (message.Subscriber, error) {
	switch urls.Scheme(url) {
	case "kafka":
		ours, err := kafka.ParseURL(url)
		if err != nil {
			return nil, err
		}
		config := wmkafka.DefaultSaramaSubscriberConfig()
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		return wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
			Brokers: ours.Brokers, ConsumerGroup: topic, OverwriteSaramaConfig: config, Unmarshaler: wmkafka.DefaultMarshaler{},
		}, nil)
	case "amqp":
		config := wmamqp.NewDurablePubSubConfig(url, wmamqp.GenerateQueueNameTopicName)
		config.Queue.Arguments = quorumQueue
		return wmamqp.NewSubscriber(config, watermill.NopLogger{})
	default:
		options, err := redis.ParseURL(url)
		if err != nil {
			return nil, err
		}
		return redisstream.NewSubscriber(redisstream.SubscriberConfig{
			Client: redis.NewClient(options), ConsumerGroup: topic, DisableIndefiniteInitialBlock: true,
		}, nil)
	}
}

// executor is a pool or a transaction.
type executor interface {
	Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error)
}

func (c consumerSettings) handle(ctx context.Context, db executor, msg *message.Message) error {
	if msg.Metadata[outbox.HeaderAggregateID] == c.BlockedKey {
		<-ctx.Done()
	}
	if !retry.Sleep(ctx, c.Delay) {
		return ctx.Err()
	}
	const insert = "INSERT INTO effects (id, aggregate_id, event_type, sequence, payload) VALUES ($1, $2, $3, $4, $5)"
	_, err := db.Exec(ctx, insert, effectOf(msg)...)
	return err
}

func copyEffects(ctx context.Context, tx pgx.Tx, messages []*message.Message) error {
	_, err := tx.CopyFrom(ctx, pgx.Identifier{"effects"}, []string{"id", "aggregate_id", "event_type", "sequence", "payload"},
		pgx.CopyFromSlice(len(messages), func(i int) ([]any, error) { return effectOf(messages[i]), nil }))
	return err
}

func effectOf(msg *message.Message) []any {
	header := msg.Metadata.Get
	return []any{
		msg.UUID, header(outbox.HeaderAggregateID), header(outbox.HeaderEventType), header(outbox.HeaderSequence), []byte(msg.Payload),
	}
}
