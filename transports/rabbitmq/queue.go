package rabbitmq

import (
	"fmt"
	"maps"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"
)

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

// declareQueue returns the name of the consumer's queue, once that is bound.
func (s *Subscriber) declareQueue(conn *connection, topic string) (string, error) {
	queue := s.config.Queue.GenerateName(topic)
	err := conn.withChannel(func(ch *channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, s.queueArguments())
		return err
	})
	switch reason, refused := refusal(err); {
	case err == nil:
		return queue, s.bind(conn, queue, topic)
	case refused && reason.Code == amqp.PreconditionFailed:
		return "", fmt.Errorf("queue %q exists with other settings, which could lose or reorder messages; "+
			"drain and delete it, or use another consumer name: %w", queue, err)
	case refused && reason.Code == amqp.AccessRefused && findQueue(conn, queue) == nil:
		return queue, nil // An administrator has set it up.
	}
	return "", fmt.Errorf("declare queue %q: %w", queue, err)
}

func (s *Subscriber) declareTailQueue(conn *connection, topic, realQueue string) (queue string, _ error) {
	if findQueue(conn, realQueue) != nil {
		return "", fmt.Errorf("there is no queue %q; name a consumer or a queue of this topic, since a tail with none would take its events", realQueue)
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
	return conn.withChannel(func(ch *channel) error {
		_, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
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
