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

// declareQueue declares the consumer's queue, binds it to the topic's exchange, and returns its name. If the user may
// not declare the queue but it exists, it is used as it is. If the broker will not even say whether it exists, the name
// comes with an errQueueHidden, since the user may still be allowed to read the queue.
func (s *Subscriber) declareQueue(conn *connection, topic string) (string, error) {
	queue := s.config.Queue.GenerateName(topic)
	err := conn.withChannel(func(ch *channel) error {
		const durable, autoDelete, exclusive, noWait = true, false, false, false
		_, err := ch.QueueDeclare(queue, durable, autoDelete, exclusive, noWait, s.queueArguments())
		return err
	})
	switch reason, refused := channelError(err); {
	case err == nil:
		return queue, s.bind(conn, queue, topic)
	case refused && strings.Contains(reason.Reason, "inequivalent arg"):
		// The case is told by the reason's text, because the broker uses the same reply code for a limit on the number
		// of queues.
		return "", fmt.Errorf("queue %q exists with other settings, which could lose or reorder messages; "+
			"drain and delete it, or use another consumer name: %w", queue, err)
	case isChannelError(err, amqp.AccessRefused):
		// An administrator may have declared and bound the queue for this user.
		if lookup := findQueue(conn, queue); !isChannelError(lookup, amqp.NotFound) {
			return queue, lookup
		}
		return "", fmt.Errorf("queue %q is missing, and this user may not declare it; have an administrator do so: %w",
			queue, err)
	}
	return "", fmt.Errorf("declare queue %q: %w", queue, err)
}

// declareTailQueue declares a temporary queue for [Subscriber.Tail], binds it to the topic's exchange, and returns its
// name. The queue lasts as long as the connection. It first checks that realQueue, a consumer's queue for the topic,
// exists. If the temporary queue were the topic's only one, it would take events that should wait in the outbox for a
// consumer.
func (s *Subscriber) declareTailQueue(conn *connection, topic, realQueue string) (queue string, _ error) {
	switch err := findQueue(conn, realQueue); {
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
	return queue, s.bind(conn, queue, topic)
}

// findQueue returns nil if a queue exists, the broker's NotFound if it does not, and an errQueueHidden if this user may
// not ask.
func findQueue(conn *connection, queue string) error {
	err := conn.withChannel(func(ch *channel) error {
		_, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	if isChannelError(err, amqp.AccessRefused) {
		return fmt.Errorf("queue %q: %w: %w", queue, errQueueHidden, err)
	}
	return err
}

// bind declares the topic's exchange and binds a queue to it. The default exchange needs neither step.
func (s *Subscriber) bind(conn *connection, queue, topic string) error {
	exchange := s.config.Exchange.GenerateName(topic)
	if exchange == "" {
		return nil
	}
	var routingKey string
	if s.config.QueueBind.GenerateRoutingKey != nil {
		routingKey = s.config.QueueBind.GenerateRoutingKey(topic)
	}
	err := declareExchange(conn, exchange, s.config)
	if err == nil {
		err = conn.withChannel(func(ch *channel) error {
			return ch.QueueBind(queue, routingKey, exchange, false, s.config.QueueBind.Arguments)
		})
	}
	if err != nil {
		return fmt.Errorf("bind queue %q to exchange %q: %w", queue, exchange, err)
	}
	return nil
}
