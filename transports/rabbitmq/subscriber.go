package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// Subscriber is a [transports.Subscriber] for RabbitMQ. A consumer is the quorum queue "<topic>_<consumer>", which gets
// what is published from its creation on. One of the consumer's processes reads the queue, while the others stand by to
// take over.
type Subscriber struct {
	config        wmamqp.Config
	routing       *routing
	consumer      string
	concurrency   int
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
	// readers is the set of each *queueReader that is delivering.
	readers sync.Map
	// lagConn is apart from the readers' connections, so that a call of Lag that times out cannot end a subscription.
	lagConn *lazyConnection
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
	if err := settings.Within("Concurrency", subscriber.Concurrency, 0, transports.MaxConcurrency); err != nil {
		return nil, err
	}
	if config.Queue.GenerateName == nil {
		config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicNameWithSuffix(subscriber.Consumer)
	}
	config, routing, err := normalizeConfig(config, wmamqp.Config.ValidateSubscriber)
	if err != nil {
		return nil, err
	}
	return &Subscriber{
		config:        config,
		routing:       routing,
		consumer:      subscriber.Consumer,
		concurrency:   subscriber.Concurrency,
		lagConn:       newLazyConnection(config.Connection),
		logger:        cmp.Or(subscriber.Logger, slog.Default()),
		subscriptions: delivery.NewSubscriptions(),
	}, nil
}

// Subscribe implements Watermill's subscriber. The consumer's queue is declared and bound by the time Subscribe
// returns.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	delivery.NameConsumer(ctx, s.consumer)
	dispatcher := delivery.NewDispatcher(ctx, s.concurrency)
	return s.read(ctx, topic, dispatcher, func(conn *connection) (*queueReader, error) {
		bound, err := s.declareQueue(conn, topic)
		if err != nil && !errors.Is(err, errQueueHidden) { // The attempt to consume a hidden queue shows whether it exists.
			return nil, err
		}
		reader, err := consumeInOrder(conn, s.config.Queue.GenerateName(topic), dispatcher.ReadsAhead())
		if err == nil {
			reader.binding = bound
		}
		return reader, err
	})
}

// SubscribeInitialize declares the exchange and the queue, and binds them. With a Concurrency above zero it also marks
// the queue as one that is read ahead, which a user without configure permission cannot do for itself.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	conn, err := s.setUp(context.Background(), topic, func(conn *connection) error {
		if _, err := s.declareQueue(conn, topic); err != nil || s.concurrency == 0 {
			return err
		}
		return markReadAhead(conn, s.config.Queue.GenerateName(topic))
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
	if s.routing != nil && !s.routing.hasOwnPatterns && !s.routing.skipsUnroutable {
		return nil, errors.New("rabbitmq: a tail would take the events that no consumer binds; " +
			"add the consumer's bind to the URL")
	}
	const prefetch, concurrency = 32, 0
	return s.read(ctx, topic, delivery.NewDispatcher(ctx, concurrency), func(conn *connection) (*queueReader, error) {
		queue, err := s.declareTailQueue(conn, topic, cmp.Or(options.Queue, s.config.Queue.GenerateName(topic)))
		if err != nil {
			return nil, err
		}
		return consume(conn, queue, prefetch, nil)
	})
}

// Close ends the subscriptions, and unacknowledged messages go back to their queues. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	s.lagConn.close()
	return nil
}

// setUp opens a new connection for a topic and runs steps on it, all within [delivery.SetupTimeout]. If that succeeds,
// it returns the connection, which the caller closes.
func (s *Subscriber) setUp(ctx context.Context, topic string, steps func(*connection) error) (*connection, error) {
	if topic == "" ||
		max(len(s.config.Exchange.GenerateName(topic)), len(s.config.Queue.GenerateName(topic))) > maxShortString {
		return nil, fmt.Errorf("rabbitmq: a topic needs a name, of up to %d bytes with the consumer's", maxShortString)
	}
	if slices.ContainsFunc(s.bindingKeys(topic), func(key string) bool { return len(key) > maxShortString }) {
		return nil, fmt.Errorf("rabbitmq: a pattern to bind by may have %d bytes, with the topic's name", maxShortString)
	}
	if s.routing != nil {
		if err := s.routing.admit(topic); err != nil {
			return nil, err
		}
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
