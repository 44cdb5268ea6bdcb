package rabbitmq

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A quorum queue keeps the messages that come back in a list of their own, in the order in which they came back. Say
// that a process dies with 1 to 20 unacknowledged, and its successor has a prefetch of 1. If that one stops too, with 1
// in hand, the list becomes 2 to 20, and then 1. So a process must never follow one that had a wider prefetch.
//
// Nor can every process simply use the wide prefetch. Each stop counts against the delivery limit of every prefetched
// message, and older releases, which may run beside this one, use 1. So a queue is read with a prefetch of 1 until one
// of its processes wants to read ahead, and two rules make the change safe:
//
//   - That process first declares a marker, which is an exchange named after the queue. Every process that connects
//     later sees the marker and uses the wide prefetch, even if it hands out one message at a time.
//   - A wide consumer has a lower priority than the default, so it stands by until the narrow ones that had connected
//     earlier are all gone. Without that, RabbitMQ 4 would prefer the consumer with the wider prefetch.

const (
	// widePrefetch must never be lowered, since a process of one release may follow a process of another.
	widePrefetch = 2000
	widePriority = int32(-1)
	markerSuffix = ".outbox-read-ahead"
)

// consumeInOrder starts to consume a consumer's queue, with the prefetch that keeps its order.
func consumeInOrder(conn *connection, queue string, readsAhead bool) (*queueReader, error) {
	if readsAhead {
		if err := markReadAhead(conn, queue); err != nil {
			return nil, err
		}
	} else if reader, err := consumeUnlessMarked(conn, queue); reader != nil || err != nil {
		return reader, err
	}
	return consume(conn, queue, widePrefetch, amqp.Table{"x-priority": widePriority})
}

// consumeUnlessMarked starts to consume a queue with a prefetch of 1. It returns nil if the queue has a marker.
func consumeUnlessMarked(conn *connection, queue string) (*queueReader, error) {
	if marked, err := hasMarker(conn, queue); marked || err != nil {
		return nil, err
	}
	reader, err := consume(conn, queue, 1, nil)
	if err != nil {
		return nil, err
	}
	// Another process may have declared the marker and become the active consumer since the first look.
	switch marked, err := hasMarker(conn, queue); {
	case err != nil:
		return nil, err
	case marked:
		return nil, reader.channel.Close()
	}
	return reader, nil
}

// hasMarker reports whether a queue has a marker. A user who may not ask is taken to have none, because a consumer that
// never reads ahead needs no permission on it.
func hasMarker(conn *connection, queue string) (bool, error) {
	if len(queue+markerSuffix) > maxShortString {
		return false, nil
	}
	err := conn.withChannel(func(ch *channel) error {
		return ch.ExchangeDeclarePassive(queue+markerSuffix, amqp.ExchangeFanout, true, false, false, false, nil)
	})
	if isChannelError(err, amqp.NotFound) || isChannelError(err, amqp.AccessRefused) {
		return false, nil
	}
	return err == nil, err
}

// markReadAhead declares a queue's marker, unless it exists.
func markReadAhead(conn *connection, queue string) error {
	marker := queue + markerSuffix
	if len(marker) > maxShortString {
		return fmt.Errorf("to read ahead, the name of queue %q may have at most %d bytes; shorten the topic or the consumer",
			queue, maxShortString-len(markerSuffix))
	}
	err := conn.withChannel(func(ch *channel) error { return declareInternalExchange(ch, marker) })
	if isChannelError(err, amqp.AccessRefused) || isChannelError(err, amqp.PreconditionFailed) {
		// An administrator may have declared the marker for this user.
		if marked, lookup := hasMarker(conn, queue); marked || lookup != nil {
			return lookup
		}
		return fmt.Errorf("to read ahead, queue %q needs the exchange %q as a marker; "+
			"give this user configure permission on that, "+
			"or have an administrator declare it as a durable exchange that this user may see: %w", queue, marker, err)
	}
	if err != nil {
		return fmt.Errorf("declare exchange %q: %w", marker, err)
	}
	// The binding only makes the broker delete the marker along with the queue, so a refusal does no harm.
	err = conn.withChannel(func(ch *channel) error { return ch.QueueBind(queue, "", marker, false, nil) })
	if _, refused := channelError(err); refused {
		return nil
	}
	return err
}
