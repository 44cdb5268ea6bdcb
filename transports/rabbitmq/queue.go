package rabbitmq

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// orConfigure ends a cure. RabbitMQ up to 4.2.5 lets anyone ask whether a queue or an exchange
// exists. Later versions ask for any one permission on it, apart from the two named here.
const orConfigure = "or configure permission on RabbitMQ 4.2.6 and 4.3.0"

// errHiddenQueue means that the broker refused to say whether a queue exists.
var errHiddenQueue = errors.New("this user may not see whether it exists; give it read permission on the queue, " + orConfigure)

func (s *Subscriber) queueArguments() amqp.Table {
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}
	maps.Copy(arguments, s.config.Queue.Arguments)
	arguments[amqp.SingleActiveConsumerArg] = true
	// By default a quorum queue drops a message after 20 redeliveries. With no limit at
	// all, it puts a redelivery at the back.
	if _, set := arguments["x-delivery-limit"]; !set && arguments[amqp.QueueTypeArg] == amqp.QueueTypeQuorum {
		arguments["x-delivery-limit"] = int32(math.MaxInt32)
	}
	return arguments
}

// declareQueue returns the name of the consumer's queue, once that is bound. With
// errHiddenQueue it returns the name too, since the user may still be allowed to read the queue.
func (s *Subscriber) declareQueue(conn *connection, topic string) (string, error) {
	queue := s.config.Queue.GenerateName(topic)
	err := conn.withChannel(func(ch *channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, s.queueArguments())
		return err
	})
	switch reason, refused := refusal(err); {
	case err == nil:
		return queue, s.bind(conn, queue, topic)
	case refused && strings.Contains(reason.Reason, "inequivalent arg"): // Its code is also that of a limit on queues.
		return "", fmt.Errorf("queue %q exists with other settings, which could lose or reorder messages; "+
			"drain and delete it, or use another consumer name: %w", queue, err)
	case refusedWith(err, amqp.AccessRefused):
		// An administrator may have set it up.
		if lookup := findQueue(conn, queue); !refusedWith(lookup, amqp.NotFound) {
			return queue, lookup
		}
		return "", fmt.Errorf("queue %q is missing, and this user may not declare it; have an administrator do so: %w", queue, err)
	}
	return "", fmt.Errorf("declare queue %q: %w", queue, err)
}

func (s *Subscriber) declareTailQueue(conn *connection, topic, realQueue string) (queue string, _ error) {
	if err := findQueue(conn, realQueue); refusedWith(err, amqp.NotFound) {
		return "", fmt.Errorf("there is no queue %q; name a consumer or a queue of this topic, since a tail with none would take its events", realQueue)
	} else if err != nil {
		return "", err
	}
	err := conn.withChannel(func(ch *channel) error {
		// It drops its oldest when full, where refusing would stop the topic.
		declared, err := ch.QueueDeclare("", false, true, true, false, amqp.Table{
			amqp.QueueTypeArg: amqp.QueueTypeClassic, amqp.QueueMaxLenBytesArg: int32(32 << 20), amqp.QueueMaxLenArg: int32(100_000),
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

func findQueue(conn *connection, queue string) error {
	err := conn.withChannel(func(ch *channel) error {
		_, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	if refusedWith(err, amqp.AccessRefused) {
		return fmt.Errorf("queue %q: %w: %w", queue, errHiddenQueue, err)
	}
	return err
}

func (s *Subscriber) bind(conn *connection, queue, topic string) error {
	exchange, routingKey := s.config.Exchange.GenerateName(topic), ""
	if exchange == "" {
		return nil
	}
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
