package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// Each subscription consumes its queue on a connection of its own, and acknowledges each message to the broker singly,
// after the handler's ack. It never sends a nack, which would put the message behind later ones. Nor does it cancel its
// consumer, since a process that stands by would then get later messages while earlier ones are still unacknowledged.
// It only closes the connection. When that ends, for whatever reason, the broker puts the unacknowledged messages back
// at the head of the queue, and they are the first to be delivered, to this process or to one that was standing by.

// startFunc declares what a subscription needs on a new connection, and starts to consume.
type startFunc func(*connection) (*queueReader, error)

// queueReader is a connection that consumes one queue.
type queueReader struct {
	conn     *connection
	queue    string
	prefetch int
	// binding is kept in repair while the reader runs. It is nil for a tail, and for a user who may not declare the queue.
	binding *binding

	channel    *amqp.Channel
	closes     <-chan *amqp.Error
	cancels    <-chan string
	deliveries <-chan amqp.Delivery
	// unacknowledged counts the messages that have arrived, and that no handler has acknowledged.
	unacknowledged atomic.Int64
}

// consume starts to consume a queue, with at most prefetch unacknowledged messages.
func consume(conn *connection, queue string, prefetch int, arguments amqp.Table) (*queueReader, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	r := &queueReader{
		conn: conn, queue: queue, prefetch: prefetch, channel: ch,
		closes: ch.NotifyClose(make(chan *amqp.Error, 1)), cancels: ch.NotifyCancel(make(chan string, 1)),
	}
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	const autoAck, exclusive, noLocal, noWait = false, false, false, false
	r.deliveries, err = ch.Consume(queue, "", autoAck, exclusive, noLocal, noWait, arguments)
	if isChannelError(err, amqp.NotFound) {
		return nil, fmt.Errorf("queue %q is missing; if this user may not declare it, have an administrator do so: %w",
			queue, err)
	}
	return r, err
}

var errCancelled = errors.New(
	"RabbitMQ cancelled the consumer: its queue was deleted, or a message was unacknowledged past the consumer timeout")

// awaitEnd waits until the broker stops delivering, and returns the reason.
func (r *queueReader) awaitEnd() error {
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

// read starts a subscription. It makes the first connection before it returns, so that the caller gets the error if
// that fails. Later connections are made in the background.
func (s *Subscriber) read(
	ctx context.Context, topic string, dispatcher *delivery.Dispatcher, start startFunc,
) (<-chan *message.Message, error) {
	reader, err := s.openReader(ctx, topic, start)
	if err != nil {
		return nil, err
	}
	first, logger := reader.conn, s.logger.With("topic", topic)
	out, err := s.subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		defer first.close() // If ctx has ended already, no session runs that would close this connection.
		delivery.KeepRunning(ctx, logger, func(markHealthy func()) (err error) {
			if reader == nil || !reader.conn.alive() {
				if reader, err = s.openReader(ctx, topic, start); err != nil {
					return err
				}
			}
			markHealthy()
			return s.deliver(ctx, reader, dispatcher, logger)
		})
	})
	if err != nil {
		first.close()
	}
	return out, err
}

// openReader connects, and calls start.
func (s *Subscriber) openReader(ctx context.Context, topic string, start startFunc) (*queueReader, error) {
	var reader *queueReader
	_, err := s.setUp(ctx, topic, func(conn *connection) (err error) {
		reader, err = start(conn)
		return err
	})
	if err != nil {
		return nil, err
	}
	return reader, nil
}

// deliver feeds the reader's messages to the dispatcher until ctx ends or the broker stops delivering. Either also ends
// the contexts of the messages in hand. deliver then closes the reader's connection, and returns the reason.
func (s *Subscriber) deliver(ctx context.Context, r *queueReader, dispatcher *delivery.Dispatcher, logger *slog.Logger) error {
	s.readers.Store(r, nil)
	defer s.readers.Delete(r)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	waiting := newBacklog(r.prefetch, &r.conn.pauseReading, logger)
	defer waiting.close()
	var background sync.WaitGroup
	defer background.Wait()
	defer r.conn.close()
	background.Go(func() { fail(r.awaitEnd()) })
	background.Go(func() { r.binding.keepMending(ctx, r.conn, logger) })
	background.Go(func() {
		for next := range r.deliveries {
			if ctx.Err() == nil {
				r.unacknowledged.Add(1)
				waiting.push(ctx, received{message: s.unmarshal(next), tag: next.DeliveryTag, isRedelivered: next.Redelivered})
			}
		}
	})
	acknowledge, flush := r.startAcknowledging(fail)
	defer flush()
	feed := dispatcher.NewFeed(ctx)
	defer feed.Close()

	for {
		next, err := waiting.pop(ctx)
		if err != nil {
			return err
		}
		add := feed.Add
		if next.isRedelivered {
			// A policy can give the queue a low delivery limit, at which the broker drops the message. The mark
			// tells an inbox to save the message before that happens.
			add = feed.AddRedelivery
		}
		tag := next.tag
		if !add(next.message, func() { acknowledge(tag) }) {
			return context.Cause(ctx)
		}
	}
}

// startAcknowledging returns a function that queues an acknowledgement without waiting. flush, which is called once
// after the last of those, waits until all are sent. If that takes over a second, it aborts the connection.
func (r *queueReader) startAcknowledging(fail func(error)) (acknowledge func(tag uint64), flush func()) {
	tags := make(chan uint64, r.prefetch) // The broker leaves no more than this unacknowledged.
	var sending sync.WaitGroup
	sending.Go(func() {
		for tag := range tags {
			// If the channel has closed, awaitEnd has the reason.
			if err := r.channel.Ack(tag, false); err != nil && !r.channel.IsClosed() {
				fail(err)
			}
		}
	})
	acknowledge = func(tag uint64) {
		r.unacknowledged.Add(-1)
		tags <- tag
	}
	return acknowledge, func() {
		close(tags)
		abortTimer := time.AfterFunc(time.Second, r.conn.abort)
		defer abortTimer.Stop()
		sending.Wait()
	}
}

// unmarshal turns a delivery into a message. It never fails, because a message that could not be delivered would stop
// the queue for good.
//
// It first converts every header to text, since Watermill's marshaler refuses any other type, such as the count that a
// quorum queue adds to a redelivery. If the configured marshaler still fails, it falls back on Watermill's default.
func (s *Subscriber) unmarshal(raw amqp.Delivery) *message.Message {
	headers := amqp.Table{}
	for name, value := range raw.Headers {
		if bytes, isBinary := value.([]byte); isBinary {
			value = string(bytes)
		}
		headers[name] = fmt.Sprint(value)
	}
	raw.Headers = headers
	msg, err := s.config.Marshaler.Unmarshal(raw)
	if err != nil {
		msg, _ = wmamqp.DefaultMarshaler{}.Unmarshal(raw) // This cannot fail once all headers are text.
	}
	msg.UUID = cmp.Or(msg.UUID, raw.MessageId)
	return msg
}
