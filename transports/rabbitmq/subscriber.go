package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// Subscriber is a [transports.Subscriber] for RabbitMQ. A consumer is the quorum queue
// "<topic>_<consumer>", which gets what is published from its creation on. One process
// reads it, a message at a time, while the others stand by.
type Subscriber struct {
	config        wmamqp.Config
	consumer      string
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

// NewSubscriber returns a subscriber for a watermill-amqp configuration. It uses the
// connection settings, marshaler, exchange and binding, and the queue's name and
// arguments if they are set. Queues are always durable, with one active consumer.
func NewSubscriber(config wmamqp.Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	if err := settings.Consumer(subscriber.Consumer); err != nil {
		return nil, err
	}
	if config.Queue.GenerateName == nil {
		config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicNameWithSuffix(subscriber.Consumer)
	}
	config, err := resolve(config, wmamqp.Config.ValidateSubscriber)
	if err != nil {
		return nil, err
	}
	return &Subscriber{
		config: config, consumer: subscriber.Consumer,
		logger: cmp.Or(subscriber.Logger, slog.Default()), subscriptions: delivery.NewSubscriptions(),
	}, nil
}

// Subscribe implements Watermill's subscriber. The queue is bound by the time it returns.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	// With more in hand, those that a dead process gives back could be overtaken.
	return s.read(ctx, topic, 1, func(conn *connection, topic string) (string, error) {
		queue, err := s.declareQueue(conn, topic)
		if errors.Is(err, errHiddenQueue) {
			return queue, nil // Consuming it shows whether it exists.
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

// Tail implements [transports.Subscriber], with a temporary queue. The consumer's own
// queue must exist: if the temporary one were the only one, events that should wait in
// the outbox would count as published.
func (s *Subscriber) Tail(ctx context.Context, topic string, options transports.TailOptions) (<-chan *message.Message, error) {
	if options.FromStart {
		return nil, errors.New("rabbitmq: an exchange keeps no past messages; see `outbox events` for those")
	}
	const prefetch = 32
	return s.read(ctx, topic, prefetch, func(conn *connection, topic string) (string, error) {
		return s.declareTailQueue(conn, topic, cmp.Or(options.Queue, s.config.Queue.GenerateName(topic)))
	})
}

// Close ends the subscriptions. Messages in hand go back to their queues. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}

func (s *Subscriber) setUp(ctx context.Context, topic string, steps func(*connection) error) (*connection, error) {
	if topic == "" || max(len(s.config.Exchange.GenerateName(topic)), len(s.config.Queue.GenerateName(topic))) > maxShortString {
		return nil, fmt.Errorf("rabbitmq: a topic needs a name, of up to %d bytes with the consumer's", maxShortString)
	}
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	conn, err := dial(ctx, s.config.Connection)
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", unavailable(err))
	}
	defer context.AfterFunc(ctx, conn.cut)()
	if err := steps(conn); err != nil {
		conn.close()
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return conn, nil
}

// feed is a connection that consumes one queue.
type feed struct {
	conn       *connection
	closes     <-chan *amqp.Error
	cancels    <-chan string
	deliveries <-chan amqp.Delivery
}

var errCancelled = errors.New(
	"RabbitMQ cancelled the consumer: its queue was deleted, or a message was in hand past the consumer timeout")

// awaitEnd waits until the broker stops delivering, and returns why.
func (f feed) awaitEnd() error {
	if _, cancelled := <-f.cancels; cancelled { // Otherwise the channel has closed.
		return errCancelled
	}
	reason := cmp.Or(<-f.closes, amqp.ErrClosed)
	if _, onlyTheChannel := refusal(reason); onlyTheChannel {
		return reason
	}
	return fmt.Errorf("%w: %w", delivery.ErrDisconnected, reason)
}

func (s *Subscriber) read(ctx context.Context, topic string, prefetch int, declare func(*connection, string) (string, error)) (<-chan *message.Message, error) {
	open := func(ctx context.Context) (f feed, err error) {
		f.conn, err = s.setUp(ctx, topic, func(conn *connection) error {
			queue, err := declare(conn, topic)
			if err != nil {
				return err
			}
			ch, err := conn.Channel()
			if err != nil {
				return err
			}
			f.closes, f.cancels = ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyCancel(make(chan string, 1))
			if err := ch.Qos(prefetch, 0, false); err != nil {
				return err
			}
			f.deliveries, err = ch.Consume(queue, "", false, false, false, false, nil)
			if refusedWith(err, amqp.NotFound) {
				return fmt.Errorf("queue %q is missing; if this user may not declare it, have an administrator do so: %w", queue, err)
			}
			return err
		})
		return f, err
	}
	f, err := open(ctx)
	if err != nil {
		return nil, err
	}
	first := f.conn
	out, err := s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		defer first.close() // In case ctx has ended already.
		delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(working func()) (err error) {
			if f.conn == nil || !f.conn.alive() {
				if f, err = open(ctx); err != nil {
					return err
				}
			}
			defer f.conn.close()
			working()
			return s.deliver(ctx, f, out)
		})
	})
	if err != nil {
		first.close()
	}
	return out, err
}

func (s *Subscriber) deliver(ctx context.Context, f feed, out chan<- *message.Message) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(f.awaitEnd()) }()
	for {
		select {
		case next, open := <-f.deliveries:
			if !open {
				<-ctx.Done() // The reason is on its way.
				return context.Cause(ctx)
			}
			inHand := ctx
			if next.Redelivered {
				inHand = delivery.AsRedelivery(ctx) // A policy can set a delivery limit below the queue's own.
			}
			if !delivery.SendUntilAcked(inHand, out, s.unmarshal(next)) {
				return context.Cause(ctx)
			}
			if err := next.Ack(false); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// unmarshal never fails. Watermill's marshaler refuses a header that is not text, such
// as the count that a quorum queue adds to a redelivery.
func (s *Subscriber) unmarshal(received amqp.Delivery) *message.Message {
	headers := amqp.Table{}
	for name, value := range received.Headers {
		if bytes, isBinary := value.([]byte); isBinary {
			value = string(bytes)
		}
		headers[name] = fmt.Sprint(value)
	}
	received.Headers = headers
	msg, err := s.config.Marshaler.Unmarshal(received)
	if err != nil {
		msg, _ = wmamqp.DefaultMarshaler{}.Unmarshal(received) // It takes any headers of text.
	}
	msg.UUID = cmp.Or(msg.UUID, received.MessageId)
	return msg
}
