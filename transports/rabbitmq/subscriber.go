package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// Subscriber is a [transports.Subscriber] for RabbitMQ. A consumer is the quorum queue "<topic>_<consumer>", which gets
// what is published from its creation on. One of the consumer's processes reads the queue, a message at a time, while
// the others stand by to take over.
type Subscriber struct {
	config        wmamqp.Config
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return NewSubscriber(config, subscriber)
}

// NewSubscriber returns a subscriber for a watermill-amqp configuration. It does not connect.
//
// Of the configuration it uses the connection settings, the marshaler, the exchange and the binding, and the queue's
// name and arguments if they are set. Queues are always durable, with a single active consumer.
func NewSubscriber(config wmamqp.Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if err := settings.Consumer(subscriber.Consumer); err != nil {
		return nil, err
	}
	if config.Queue.GenerateName == nil {
		config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicNameWithSuffix(subscriber.Consumer)
	}
	config, err := normalizeConfig(config, wmamqp.Config.ValidateSubscriber)
	if err != nil {
		return nil, err
	}
	return &Subscriber{
		config:        config,
		logger:        cmp.Or(subscriber.Logger, slog.Default()),
		subscriptions: delivery.NewSubscriptions(),
	}, nil
}

// Subscribe implements Watermill's subscriber. The consumer's queue is declared and bound by the time Subscribe
// returns.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	// With more unacknowledged messages at a time, those that a dead process gives back could be overtaken by later ones.
	const prefetch = 1
	return s.read(ctx, topic, prefetch, func(conn *connection, topic string) (string, error) {
		queue, err := s.declareQueue(conn, topic)
		if errors.Is(err, errQueueHidden) {
			return queue, nil // The attempt to consume the queue will show whether it exists.
		}
		return queue, err
	})
}

// SubscribeInitialize declares the exchange and the queue, and binds them.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	conn, err := s.setUp(context.Background(), topic, func(conn *connection) error {
		_, err := s.declareQueue(conn, topic)
		return err
	})
	if err == nil {
		conn.close()
	}
	return err
}

// Tail implements [transports.Subscriber], with a temporary queue. The consumer's own queue, or
// [transports.TailOptions.Queue], must exist. If the temporary queue were the topic's only one, the broker would
// confirm events that no consumer gets, and they would leave the outbox as published.
func (s *Subscriber) Tail(
	ctx context.Context, topic string, options transports.TailOptions,
) (<-chan *message.Message, error) {
	if options.FromStart {
		return nil, errors.New("rabbitmq: an exchange keeps no past messages; see `outbox events` for those")
	}
	const prefetch = 32
	return s.read(ctx, topic, prefetch, func(conn *connection, topic string) (string, error) {
		return s.declareTailQueue(conn, topic, cmp.Or(options.Queue, s.config.Queue.GenerateName(topic)))
	})
}

// Close ends the subscriptions, and unacknowledged messages go back to their queues. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}

// setUp opens a new connection for a topic and runs steps on it, all within [delivery.SetupTimeout]. If that succeeds,
// it returns the connection, which the caller closes.
func (s *Subscriber) setUp(ctx context.Context, topic string, steps func(*connection) error) (*connection, error) {
	if topic == "" ||
		max(len(s.config.Exchange.GenerateName(topic)), len(s.config.Queue.GenerateName(topic))) > maxShortString {
		return nil, fmt.Errorf("rabbitmq: a topic needs a name, of up to %d bytes with the consumer's", maxShortString)
	}
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	conn, err := dial(ctx, s.config.Connection)
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", unavailable(err))
	}
	stopWatching := context.AfterFunc(ctx, conn.abort)
	defer stopWatching()
	if err := steps(conn); err != nil {
		conn.close()
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return conn, nil
}
