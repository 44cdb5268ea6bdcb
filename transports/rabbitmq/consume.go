package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// Each subscription consumes its queue on a connection of its own, and acknowledges a message to the broker only after
// the handler's ack. It never sends the broker a nack. When the connection ends, for whatever reason, the broker puts
// the unacknowledged message back at the head of the queue. The subscription then connects and declares its queue
// again, and the message is the first to be delivered, to this process or to one that was standing by.

// declareFunc declares and binds the queue from which a topic is read, and returns its name.
type declareFunc func(conn *connection, topic string) (queue string, err error)

// queueReader is a connection that consumes one queue.
type queueReader struct {
	conn       *connection
	closes     <-chan *amqp.Error
	cancels    <-chan string
	deliveries <-chan amqp.Delivery
}

var errCancelled = errors.New(
	"RabbitMQ cancelled the consumer: its queue was deleted, or a message was in hand past the consumer timeout")

// awaitEnd waits until the broker stops delivering, and returns the reason.
func (r queueReader) awaitEnd() error {
	// The client closes r.cancels, with nothing sent on it, when the AMQP channel closes.
	if _, cancelled := <-r.cancels; cancelled {
		return errCancelled
	}
	reason := cmp.Or(<-r.closes, amqp.ErrClosed)
	if _, onlyTheChannel := channelError(reason); onlyTheChannel {
		return reason
	}
	return fmt.Errorf("%w: %w", delivery.ErrDisconnected, reason)
}

// read starts a subscription to the queue that declare returns, with at most prefetch unacknowledged messages. It makes
// the first connection before it returns, so that the caller gets the error if that fails. Later connections are made
// in the background.
func (s *Subscriber) read(ctx context.Context, topic string, prefetch int, declare declareFunc) (<-chan *message.Message, error) {
	reader, err := s.openReader(ctx, topic, prefetch, declare)
	if err != nil {
		return nil, err
	}
	first := reader.conn
	out, err := s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		// If ctx has ended already, KeepRunning never calls the function below, which would close this connection.
		defer first.close()
		delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(markHealthy func()) (err error) {
			if reader.conn == nil || !reader.conn.alive() {
				if reader, err = s.openReader(ctx, topic, prefetch, declare); err != nil {
					return err
				}
			}
			defer reader.conn.close()
			markHealthy()
			return s.deliver(ctx, reader, out)
		})
	})
	if err != nil {
		first.close()
	}
	return out, err
}

// openReader connects, declares the queue and starts to consume it. After an error the reader's conn is nil.
func (s *Subscriber) openReader(ctx context.Context, topic string, prefetch int, declare declareFunc) (r queueReader, err error) {
	r.conn, err = s.setUp(ctx, topic, func(conn *connection) error {
		queue, err := declare(conn, topic)
		if err != nil {
			return err
		}
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		r.closes = ch.NotifyClose(make(chan *amqp.Error, 1))
		r.cancels = ch.NotifyCancel(make(chan string, 1))
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		const autoAck, exclusive, noLocal, noWait = false, false, false, false
		r.deliveries, err = ch.Consume(queue, "", autoAck, exclusive, noLocal, noWait, nil)
		if isChannelError(err, amqp.NotFound) {
			return fmt.Errorf("queue %q is missing; if this user may not declare it, have an administrator do so: %w", queue, err)
		}
		return err
	})
	return r, err
}

// deliver sends the reader's messages to out, one at a time, until ctx ends or the broker stops delivering. Either also
// ends the context of the message that is being handled. deliver returns the reason.
func (s *Subscriber) deliver(ctx context.Context, reader queueReader, out chan<- *message.Message) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(reader.awaitEnd()) }()
	for {
		select {
		case next, open := <-reader.deliveries:
			if !open {
				<-ctx.Done() // awaitEnd is about to supply the reason.
				return context.Cause(ctx)
			}
			messageCtx := ctx
			if next.Redelivered {
				// A policy can give the queue a low delivery limit, at which the broker drops the message. So the
				// context flags a redelivery, and a consumer that uses package inbox saves such a message in its
				// database before the broker can drop it.
				messageCtx = delivery.AsRedelivery(ctx)
			}
			if !delivery.SendUntilAcked(messageCtx, out, s.unmarshal(next)) {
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

// unmarshal turns a delivery into a message. It never fails, because a message that could not be delivered would stop
// the queue for good.
//
// It first converts every header to text, since Watermill's marshaler refuses any other type, such as the count that a
// quorum queue adds to a redelivery. If the configured marshaler still fails, it falls back on Watermill's default.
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
		msg, _ = wmamqp.DefaultMarshaler{}.Unmarshal(received) // This cannot fail once all headers are text.
	}
	msg.UUID = cmp.Or(msg.UUID, received.MessageId)
	return msg
}
