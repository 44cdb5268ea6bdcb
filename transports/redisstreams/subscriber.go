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

	"github.com/outbox/outbox/internal/delivery"
	"github.com/outbox/outbox/internal/settings"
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
	client        redis.UniversalClient
	ownsClient    bool
	unmarshaller  redisstream.Unmarshaller
	consumer      string
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	options, config, err := ParseURL(url)
	if err = cmp.Or(err, settings.Consumer(subscriber.Consumer)); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	options.PoolSize = 1000 // Each subscription blocks on a connection, and they are opened on demand.
	s, err := NewSubscriber(redis.NewClient(options), config, subscriber)
	if err != nil {
		return nil, err
	}
	s.ownsClient = true
	return s, nil
}

// NewSubscriber returns a subscriber on the caller's client, which Close leaves open. Its
// pool needs two connections per subscription. A Marshaler that is also an
// Unmarshaller is used as one.
func NewSubscriber(client redis.UniversalClient, config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if client == nil {
		return nil, errors.New("redis: the client is nil")
	}
	if err := settings.Consumer(subscriber.Consumer); err != nil {
		return nil, err
	}
	s := &Subscriber{
		client: client, unmarshaller: redisstream.DefaultMarshallerUnmarshaller{}, consumer: subscriber.Consumer,
		logger: cmp.Or(subscriber.Logger, slog.Default()), subscriptions: delivery.NewSubscriptions(),
	}
	if own, ok := config.Marshaler.(redisstream.Unmarshaller); ok {
		s.unmarshaller = own
	}
	return s, nil
}

// Subscribe implements Watermill's subscriber. It makes the group again if that vanishes.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	g := s.group(topic)
	if err := g.create(ctx); err != nil {
		return nil, err
	}
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		turn := lease{client: s.client, key: topic + ":outbox-reader:" + s.consumer, token: uuid.NewString()}
		delivery.Persist(ctx, s.logger.With("topic", topic), func(working func()) error {
			return turn.during(ctx, working, func(ctx context.Context) error {
				return g.read(ctx, working, func(entry redis.XMessage) bool { return delivery.Send(ctx, out, s.unmarshal(entry)) })
			})
		})
	})
}

// SubscribeInitialize creates the stream and the group.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	return s.group(topic).create(context.Background())
}

func (s *Subscriber) group(topic string) group {
	return group{client: s.client, stream: topic, name: s.consumer}
}

// Tail implements [transports.Subscriber]. It joins no group and writes nothing.
func (s *Subscriber) Tail(ctx context.Context, topic string, options transports.TailOptions) (<-chan *message.Message, error) {
	newest, err := call(ctx, func(ctx context.Context) ([]redis.XMessage, error) {
		return s.client.XRevRangeN(ctx, topic, "+", "-", 1).Result()
	})
	if err != nil {
		return nil, readError(topic, err)
	}
	last := "0"
	if len(newest) > 0 && !options.FromStart {
		last = newest[0].ID
	}
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		delivery.Persist(ctx, s.logger.With("topic", topic), func(working func()) error {
			entries, err := entriesOf(call(ctx, func(ctx context.Context) ([]redis.XStream, error) {
				return s.client.XRead(ctx, &redis.XReadArgs{Streams: []string{topic, last}, Count: readCount, Block: readBlock}).Result()
			}))
			if err != nil {
				return err
			}
			working()
			for _, entry := range entries {
				delivery.Send(ctx, out, s.unmarshal(entry))
				last = entry.ID
			}
			return nil
		})
	})
}

// Close ends the subscriptions, and closes the client if [OpenSubscriber] made it. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return closeIf(s.ownsClient, s.client)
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

func readError(topic string, err error) error {
	switch {
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return fmt.Errorf("redis: key %q is not a stream; rename it or use another topic: %w", topic, err)
	case redis.HasErrorPrefix(err, "NOPERM"):
		return fmt.Errorf("redis: allow this user the stream commands, get, set, pexpire and del on keys that start with %q: %w", topic, err)
	}
	return fmt.Errorf("redis: %w", unavailable(err))
}
