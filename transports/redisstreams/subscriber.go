package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// readBlock is how long a read waits for new entries. The client cannot cancel a read, so it also bounds the time that a
// subscription takes to stop.
const readBlock = 500 * time.Millisecond

// Subscriber is a [transports.Subscriber] for Redis Streams. A consumer is a consumer group of the same name, which
// starts at the stream's first entry. One of the consumer's processes reads the stream, while the others stand
// by to take over.
type Subscriber struct {
	deployment    *redisconn.Deployment
	unmarshaller  redisstream.Unmarshaller
	consumer      string
	concurrency   int
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// NewSubscriber returns a subscriber on the caller's client, which Close leaves open. The client's pool needs two
// connections per subscription, at any concurrency. If [Config.Marshaler] is also an Unmarshaller, it decodes the entries.
//
// If the client's timeouts would keep it on a hung server after a failover, NewSubscriber logs a warning that names the
// timeout to set.
func NewSubscriber(client redis.UniversalClient, config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if client == nil {
		return nil, errors.New("redis: the client is nil")
	}
	if err := checkSubscriber(subscriber); err != nil {
		return nil, err
	}
	s := newSubscriber(redisconn.FromClient(client), config, subscriber)
	if advice := s.deployment.TimeoutAdvice(); advice != "" {
		s.logger.Warn("outbox: the Redis client can stay with a hung server long after another has taken over", "cure", advice)
	}
	return s, nil
}

func checkSubscriber(subscriber transports.SubscriberConfig) error {
	return errors.Join(
		settings.Consumer(subscriber.Consumer),
		settings.Within("Concurrency", subscriber.Concurrency, 0, transports.MaxConcurrency))
}

func newSubscriber(deployment *redisconn.Deployment, config Config, subscriber transports.SubscriberConfig) *Subscriber {
	s := &Subscriber{
		deployment:    deployment,
		unmarshaller:  redisstream.DefaultMarshallerUnmarshaller{},
		consumer:      subscriber.Consumer,
		concurrency:   subscriber.Concurrency,
		logger:        cmp.Or(subscriber.Logger, slog.Default()),
		subscriptions: delivery.NewSubscriptions(),
	}
	if own, ok := config.Marshaler.(redisstream.Unmarshaller); ok {
		s.unmarshaller = own
	}
	return s
}

// Subscribe implements Watermill's subscriber. It creates the stream and the consumer group if they are missing, and
// again if they vanish later, as when Redis restarts empty.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := s.createGroup(ctx, topic); err != nil {
		return nil, err
	}
	delivery.NameConsumer(ctx, s.consumer)
	dispatcher := delivery.NewDispatcher(ctx, s.concurrency)
	return s.subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		token := uuid.NewString()
		s.keepRunning(ctx, topic, func(client redis.UniversalClient, markHealthy func()) error {
			readerLease := lease{client: client, key: redisconn.LeaseKey(client, topic, s.consumer), token: token}
			return readerLease.runWhileHeld(ctx, markHealthy, reader{
				group:      group{client: client, stream: topic, name: s.consumer},
				dispatcher: dispatcher, unmarshal: s.unmarshal, markHealthy: markHealthy,
			}.run)
		})
	})
}

// SubscribeInitialize creates the stream and the consumer group, unless they exist.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	return s.createGroup(context.Background(), topic)
}

func (s *Subscriber) createGroup(ctx context.Context, topic string) error {
	if topic == "" {
		return errors.New("redis: a topic needs a name")
	}
	return readError(topic, s.deployment.Use(ctx, func(client redis.UniversalClient) error {
		return group{client: client, stream: topic, name: s.consumer}.create(ctx)
	}))
}

// keepRunning calls session again and again until ctx ends, with a backoff after a failure. Each call gets the client
// that leads to the primary by then, so a subscription follows a failover. The session calls markHealthy whenever it
// has heard from the server, which logs the end of an outage if there was one.
func (s *Subscriber) keepRunning(
	ctx context.Context, topic string, session func(client redis.UniversalClient, markHealthy func()) error,
) {
	delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(markHealthy func()) error {
		return readError(topic, s.deployment.Use(ctx, func(client redis.UniversalClient) error {
			err := session(client, markHealthy)
			if ctx.Err() == nil {
				return err
			}
			return nil // Any error comes from the subscription's own end, and must not be taken for a failover.
		}))
	})
}

// Close ends the subscriptions, and closes the client if [OpenSubscriber] made it. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return s.deployment.Close()
}

// unmarshal turns an entry into a message. It never fails, because an entry that could not be delivered would stop the
// stream for good. An entry in another producer's layout comes with its fields as headers, except for any fields with
// Watermill's names for the id and the payload.
func (s *Subscriber) unmarshal(entry redis.XMessage) *message.Message {
	if msg, err := s.unmarshaller.Unmarshal(entry.Values); err == nil {
		return msg
	}
	msg := message.NewMessage("", nil)
	for name, value := range entry.Values {
		switch text := fmt.Sprint(value); name {
		case redisstream.UUIDHeaderKey:
			msg.UUID = text
		case "payload":
			msg.Payload = []byte(text)
		default:
			msg.Metadata[name] = text
		}
	}
	return msg
}

// withTimeout runs a command with a deadline, so that a hung server cannot hold a subscription up for ever.
func withTimeout[T any](ctx context.Context, command func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	return command(ctx)
}
