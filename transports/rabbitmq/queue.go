package rabbitmq

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// orConfigurePermission ends the advice to a user who may not ask whether a queue or an exchange exists. RabbitMQ up to
// 4.2.5 lets anyone ask. Later versions want any one permission on the queue or exchange, except for 4.2.6 and 4.3.0,
// which want the configure permission.
const orConfigurePermission = "or configure permission on RabbitMQ 4.2.6 and 4.3.0"

// errQueueHidden means that the broker refused to say whether a queue exists.
var errQueueHidden = errors.New(
	"this user may not see whether it exists; give it read permission on the queue, " + orConfigurePermission)

// queueArguments returns the arguments with which a consumer's queue is declared. The configuration's arguments
// override the defaults, except that the queue always has a single active consumer, on which order depends.
func (s *Subscriber) queueArguments() amqp.Table {
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	maps.Copy(arguments, s.config.Queue.Arguments)
	arguments[amqp.SingleActiveConsumerArg] = true
	// By default a quorum queue drops a message after 20 redeliveries. With the limit switched off, it puts a message
	// that comes back behind the others, out of order. So the limit is set, but too high to be reached.
	if _, set := arguments["x-delivery-limit"]; !set && arguments[amqp.QueueTypeArg] == amqp.QueueTypeQuorum {
		arguments["x-delivery-limit"] = int32(math.MaxInt32)
	}
	return arguments
}

// declareQueue declares the consumer's queue, binds it to the topic's exchange, and returns the binding. If the user may
// not declare the queue but it exists, it is used as it is, and the binding is nil. If the broker will not even say
// whether it exists, the error is an errQueueHidden, and the user may still be allowed to read the queue.
func (s *Subscriber) declareQueue(conn *connection, topic string) (*binding, error) {
	queue := s.config.Queue.GenerateName(topic)
	err := conn.withChannel(func(ch *channel) error {
		const durable, autoDelete, exclusive, noWait = true, false, false, false
		_, err := ch.QueueDeclare(queue, durable, autoDelete, exclusive, noWait, s.queueArguments())
		return err
	})
	switch reason, refused := channelError(err); {
	case err == nil:
		bound := s.newBinding(queue, topic).withHub()
		return bound, bound.declare(conn)
	case refused && strings.Contains(reason.Reason, "inequivalent arg"):
		// The reply code would not tell this case apart: a limit on the number of queues has the same one.
		return nil, fmt.Errorf("queue %q exists with other settings, which could lose or reorder messages; "+
			"drain and delete it, or use another consumer name: %w", queue, err)
	case isChannelError(err, amqp.AccessRefused):
		// An administrator may have declared and bound the queue for this user.
		if _, lookup := findQueue(conn, queue); !isChannelError(lookup, amqp.NotFound) {
			return nil, lookup
		}
		return nil, fmt.Errorf("queue %q is missing, and this user may not declare it; have an administrator do so: %w",
			queue, err)
	}
	return nil, fmt.Errorf("declare queue %q: %w", queue, err)
}

// declareTailQueue declares a temporary queue for [Subscriber.Tail], binds it to the topic's exchange, and returns its
// name. The queue lasts as long as the connection. It first checks that realQueue, a consumer's queue for the topic,
// exists. If the temporary queue were the topic's only one, it would take events that should wait in the outbox for a
// consumer.
func (s *Subscriber) declareTailQueue(conn *connection, topic, realQueue string) (queue string, _ error) {
	switch _, err := findQueue(conn, realQueue); {
	case isChannelError(err, amqp.NotFound):
		return "", fmt.Errorf("there is no queue %q; name a consumer or a queue of this topic, "+
			"since a tail with none would take its events", realQueue)
	case err != nil:
		return "", err
	}
	err := conn.withChannel(func(ch *channel) error {
		const durable, autoDelete, exclusive, noWait = false, true, true, false
		declared, err := ch.QueueDeclare("", durable, autoDelete, exclusive, noWait, amqp.Table{
			amqp.QueueTypeArg:        amqp.QueueTypeClassic,
			amqp.QueueMaxLenBytesArg: int32(32 << 20),
			amqp.QueueMaxLenArg:      int32(100_000),
			// When the queue is full it drops its oldest message. Refusing new ones would pause the topic for everyone.
			amqp.QueueOverflowArg: amqp.QueueOverflowDropHead,
		})
		queue = declared.Name
		return err
	})
	if err != nil {
		return "", fmt.Errorf("declare a temporary queue: %w", err)
	}
	return queue, s.newBinding(queue, topic).declare(conn)
}

// findQueue returns how many messages a queue has ready for delivery. The error is the broker's NotFound if the queue
// does not exist, and an errQueueHidden if this user may not ask.
func findQueue(conn *connection, queue string) (ready int, _ error) {
	err := conn.withChannel(func(ch *channel) error {
		found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		ready = found.Messages
		return err
	})
	if isChannelError(err, amqp.AccessRefused) {
		return 0, fmt.Errorf("queue %q: %w: %w", queue, errQueueHidden, err)
	}
	return ready, err
}
