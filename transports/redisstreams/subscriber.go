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

const (
	// readCount bounds memory, and the duplicates after a crash.
	readCount = 32
	// readBlock bounds the time to stop, since the client cannot cancel a read.
	readBlock = 500 * time.Millisecond
)

// Subscriber is a [transports.Subscriber] for Redis Streams. A consumer is a consumer
// group that starts at the stream's first entry. One process reads it, a message at a
// time, while the others stand by.
type Subscriber struct {
	deployment    *redisconn.Deployment
	unmarshaller  redisstream.Unmarshaller
	consumer      string
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// NewSubscriber returns a subscriber on the caller's client, which Close leaves open. Its
// pool needs two connections per subscription. A Marshaler that is also an
// Unmarshaller is used as one.
//
// If the client's timeouts would keep it on a hung server, a warning names the one to set.
func NewSubscriber(client redis.UniversalClient, config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if client == nil {
		return nil, errors.New("redis: the client is nil")
	}
	if err := settings.Consumer(subscriber.Consumer); err != nil {
		return nil, err
	}
	s := newSubscriber(redisconn.FromClient(client), config, subscriber)
	if advice := s.deployment.TimeoutAdvice(); advice != "" {
		s.logger.Warn("outbox: the Redis client can stay with a hung server long after another has taken over", "cure", advice)
	}
	return s, nil
}

func newSubscriber(deployment *redisconn.Deployment, config Config, subscriber transports.SubscriberConfig) *Subscriber {
	s := &Subscriber{
		deployment: deployment, unmarshaller: redisstream.DefaultMarshallerUnmarshaller{}, consumer: subscriber.Consumer,
		logger: cmp.Or(subscriber.Logger, slog.Default()), subscriptions: delivery.NewSubscriptions(),
	}
	if own, ok := config.Marshaler.(redisstream.Unmarshaller); ok {
		s.unmarshaller = own
	}
	return s
}

// Subscribe implements Watermill's subscriber. It makes the group again if that vanishes.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := s.createGroup(ctx, topic); err != nil {
		return nil, err
	}
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		token := uuid.NewString()
		s.persist(ctx, topic, func(client redis.UniversalClient, working func()) error {
			turn := lease{client: client, key: redisconn.LeaseKey(client, topic, s.consumer), token: token}
			return turn.during(ctx, working, func(ctx context.Context) error {
				deliver := func(entry redis.XMessage) bool { return delivery.SendUntilAcked(ctx, out, s.unmarshal(entry)) }
				return group{client: client, stream: topic, name: s.consumer}.read(ctx, working, deliver)
			})
		})
	})
}

// SubscribeInitialize creates the stream and the group.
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

// persist runs one session after another until ctx ends, each on the client that leads to the primary by then.
func (s *Subscriber) persist(ctx context.Context, topic string, session func(redis.UniversalClient, func()) error) {
	delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(working func()) error {
		return readError(topic, s.deployment.Use(ctx, func(client redis.UniversalClient) error {
			if err := session(client, working); ctx.Err() == nil {
				return err
			}
			return nil // The subscription's own end says nothing about the server.
		}))
	})
}

// Tail implements [transports.Subscriber]. It joins no group and writes nothing.
func (s *Subscriber) Tail(ctx context.Context, topic string, options transports.TailOptions) (<-chan *message.Message, error) {
	last := "0"
	err := s.deployment.Use(ctx, func(client redis.UniversalClient) error {
		newest, err := call(ctx, func(ctx context.Context) ([]redis.XMessage, error) {
			return client.XRevRangeN(ctx, topic, "+", "-", 1).Result()
		})
		if len(newest) > 0 && !options.FromStart {
			last = newest[0].ID
		}
		return err
	})
	if err != nil {
		return nil, readError(topic, err)
	}
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		s.persist(ctx, topic, func(client redis.UniversalClient, working func()) error {
			entries, err := entriesOf(call(ctx, func(ctx context.Context) ([]redis.XStream, error) {
				next := &redis.XReadArgs{Streams: []string{topic, last}, Count: readCount, Block: readBlock}
				return client.XRead(ctx, next).Result()
			}))
			if err != nil {
				return err
			}
			working()
			for _, entry := range entries {
				delivery.SendUntilAcked(ctx, out, s.unmarshal(entry))
				last = entry.ID
			}
			return nil
		})
	})
}

// Close ends the subscriptions, and closes the client if [OpenSubscriber] made it. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return s.deployment.Close()
}

// unmarshal never fails: a stranger's entry comes with no id, and its fields as headers.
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

func call[T any](ctx context.Context, command func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	return command(ctx)
}

func entriesOf(streams []redis.XStream, err error) ([]redis.XMessage, error) {
	if len(streams) > 0 {
		return streams[0].Messages, err
	}
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return nil, err
}
