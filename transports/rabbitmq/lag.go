package rabbitmq

import (
	"context"
	"fmt"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Lag implements [transports.LagReader]. It counts the messages that are ready in the consumer's queue. AMQP does not
// show those that are delivered and unacknowledged, of which there are up to 2,000 if the consumer reads ahead.
//
// The queue is "<topic>_<consumer>", unless the configuration names queues.
func (p *Publisher) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	queueOf := p.config.Queue.GenerateName
	if queueOf == nil {
		queueOf = wmamqp.GenerateQueueNameTopicNameWithSuffix(consumer)
	}
	return countReady(ctx, p.conn, queueOf(topic))
}

// Lag implements [transports.LagReader]. It counts the messages that are ready in the consumer's queue, and those that
// this subscriber holds unacknowledged. AMQP does not show what other processes hold. The first call opens a connection,
// which is kept until Close.
func (s *Subscriber) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	queue := s.config.Queue.GenerateName(topic)
	if consumer != s.consumer {
		queue = wmamqp.GenerateQueueNameTopicNameWithSuffix(consumer)(topic)
	}
	lag, err := countReady(ctx, s.lagConn, queue)
	if err != nil {
		return 0, err
	}
	for key := range s.readers.Range {
		if reader := key.(*queueReader); reader.queue == queue {
			lag += reader.unacknowledged.Load()
		}
	}
	return lag, nil
}

// countReady returns how many messages a queue has ready for delivery.
func countReady(ctx context.Context, lazy *lazyConnection, queue string) (int64, error) {
	if len(queue) > maxShortString {
		return 0, fmt.Errorf("rabbitmq: the name of queue %q is over %d bytes", queue, maxShortString)
	}
	var ready int
	err := outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		conn, err := lazy.get(ctx)
		if err != nil {
			return unavailable(err)
		}
		stopWatching := conn.abortOnDeadline(ctx)
		defer stopWatching()
		ready, err = findQueue(conn, queue)
		if isChannelError(err, amqp.NotFound) {
			return fmt.Errorf("there is no queue %q; check the names, or start the consumer: %w", queue, err)
		}
		if _, refused := channelError(err); err != nil && !refused {
			return unavailable(err)
		}
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("rabbitmq: %w", err)
	}
	return int64(ready), nil
}
