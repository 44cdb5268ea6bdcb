// Package rabbitmq publishes to and reads from RabbitMQ, in the format of watermill-amqp. Each topic is a durable fanout
// exchange, unless [Open]'s URL names an exchange that exists. Messages are persistent, mandatory and confirmed, so an event
// stays in the outbox until a queue has taken it.
//
// Bind quorum queues to the exchanges, because classic queues confirm a message before they have synced it to disk. A
// queue with a length limit needs the overflow policy "reject-publish", because by default a full queue confirms the
// new message and drops its oldest.
package rabbitmq

import (
	"context"
	"fmt"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Publisher is a [transports.Publisher] for RabbitMQ. It keeps one connection, and replaces it when it fails. It is
// safe for concurrent use.
type Publisher struct {
	config  wmamqp.Config
	routing *routing
	conn    *lazyConnection
}

// New returns a publisher for a watermill-amqp configuration, such as one from NewDurablePubSubConfig. It connects on
// first use.
//
// Of the configuration it uses the connection settings, the marshaler, the exchange, the routing key and the topology
// builder. Messages are always mandatory and confirmed, whatever the configuration says. An exchange in the
// connection's URL, as [Open] describes it, takes the place of the configuration's exchange and routing key.
func New(config wmamqp.Config) (*Publisher, error) {
	config, routing, err := normalizeConfig(config, wmamqp.Config.ValidatePublisher)
	if err != nil {
		return nil, err
	}
	return &Publisher{config: config, routing: routing, conn: newLazyConnection(config.Connection)}, nil
}

// normalizeConfig validates a configuration, cleans its URL, and fills in what this package relies on. It also returns
// the routing that the URL asks for.
func normalizeConfig(config wmamqp.Config, validate func(wmamqp.Config) error) (wmamqp.Config, *routing, error) {
	if err := validate(config); err != nil {
		return config, nil, fmt.Errorf("rabbitmq: %w", err)
	}
	u, err := parseAddress(config.Connection.AmqpURI)
	if err != nil {
		return config, nil, fmt.Errorf("rabbitmq: %w", err)
	}
	routing, err := parseRouting(u)
	if err != nil {
		return config, nil, fmt.Errorf("rabbitmq: %w", err)
	}
	config.Connection.AmqpURI = u.String()
	if config.TopologyBuilder == nil {
		config.TopologyBuilder = &wmamqp.DefaultTopologyBuilder{}
	}
	config.Exchange.NoWait = false // With NoWait, a refused declaration would fail some later call instead.
	if routing != nil {
		routing.applyTo(&config)
	}
	return config, routing, nil
}

// Traits implements [transports.Transport]. KeepsOrder, the promise that a batch's messages of one key are stored in
// order and without gaps, is off, because RabbitMQ can refuse one message and take the next.
func (*Publisher) Traits() transports.Traits { return transports.Traits{System: "rabbitmq"} }

// Publish implements Watermill's publisher, and waits for every confirmation.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Ping implements [transports.Transport], by opening and closing a channel. It fails while a memory or disk alarm
// blocks the publisher's connection.
func (p *Publisher) Ping(ctx context.Context) error {
	return outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		conn, err := p.conn.get(ctx)
		if err != nil {
			return unavailable(err)
		}
		stopWatching := conn.abortOnDeadline(ctx)
		defer stopWatching()
		channel, err := conn.Channel()
		if err == nil {
			err = channel.Close()
		}
		if err != nil {
			return unavailable(err)
		}
		return nil
	})
}

// Close closes the connection within a second, even if the broker is not reading.
// It is safe to repeat.
func (p *Publisher) Close() error {
	p.conn.close()
	return nil
}
