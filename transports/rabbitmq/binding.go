package rabbitmq

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/internal/support/retry"
)

// Deleting an exchange deletes its bindings, and RabbitMQ tells no consumer. So each subscription binds again every few
// seconds. That alone would lose events: they wait in the outbox while no queue is bound, but count as published as soon
// as the first one is, and the other queues would miss them.
//
// So each queue is also bound to a hub, an internal exchange that a topic's consumers share, and which outlives the
// topic's exchange. A queue that is reached both ways gets a message once.
//
//	orders ──> orders.outbox-consumers ──> orders_billing, orders_shipping
//	       └─────────────────────────────> orders_billing, orders_shipping
//
// The hub is always bound first. So whichever consumer is first to mend its binding restores all the others in the same
// step, even those that are stopped. A user without permissions on the hub has only the direct binding.

const (
	mendInterval = 3 * time.Second
	hubSuffix    = ".outbox-consumers"
)

// binding connects a queue to its topic's exchange.
type binding struct {
	config          wmamqp.Config
	queue, exchange string
	keys            []string
	// hub is empty if the queue is only bound directly.
	hub string
}

func (s *Subscriber) newBinding(queue, topic string) *binding {
	return &binding{config: s.config, queue: queue, exchange: s.config.Exchange.GenerateName(topic), keys: s.bindingKeys(topic)}
}

func (s *Subscriber) bindingKeys(topic string) []string {
	switch {
	case s.routing != nil:
		return s.routing.patternsFor(topic)
	case s.config.QueueBind.GenerateRoutingKey != nil:
		return []string{s.config.QueueBind.GenerateRoutingKey(topic)}
	}
	return []string{""}
}

// withHub adds the hub, unless the binding may select among the exchange's messages, which a shared hub would undo.
func (b *binding) withHub() *binding {
	takesAll := b.config.Exchange.Type == amqp.ExchangeFanout && b.keys[0] == "" && len(b.config.QueueBind.Arguments) == 0
	if takesAll && len(b.exchange+hubSuffix) <= maxShortString {
		b.hub = b.exchange + hubSuffix
	}
	return b
}

// declare declares the exchanges and binds the queue. The default exchange needs neither step.
func (b *binding) declare(conn *connection) error {
	if b.exchange == "" {
		return nil
	}
	err := declareExchange(conn, b.exchange, b.config)
	if err == nil && b.hub != "" {
		err = conn.withChannel(func(ch *channel) error {
			if err := declareInternalExchange(ch, b.hub); err != nil {
				return err
			}
			return b.bindHub(ch)
		})
		if isChannelError(err, amqp.AccessRefused) || isChannelError(err, amqp.PreconditionFailed) {
			b.hub, err = "", nil
		}
	}
	if err == nil {
		err = conn.withChannel(b.bindDirectly)
	}
	if err != nil {
		return fmt.Errorf("bind queue %q to exchange %q: %w", b.queue, b.exchange, err)
	}
	return nil
}

func (b *binding) bindHub(ch *channel) error {
	if b.hub == "" {
		return nil
	}
	if err := ch.QueueBind(b.queue, "", b.hub, false, nil); err != nil {
		return err
	}
	return ch.ExchangeBind(b.hub, "", b.exchange, false, nil)
}

func (b *binding) bindDirectly(ch *channel) error {
	for _, key := range b.keys {
		if err := ch.QueueBind(b.queue, key, b.exchange, false, b.config.QueueBind.Arguments); err != nil {
			return err
		}
	}
	return nil
}

// keepMending binds the queue again and again until ctx ends, since AMQP cannot ask whether a binding exists. It does
// nothing for a nil binding.
func (b *binding) keepMending(ctx context.Context, conn *connection, logger *slog.Logger) {
	if b == nil || b.exchange == "" {
		return
	}
	failureLog := retry.NewFailureLog(logger,
		"outbox: a queue cannot be bound, and may be missing events; check the exchange and this user's permissions",
		"outbox: the queue is bound again")
	for retry.Sleep(ctx, mendInterval) {
		// Declarations are left until they are needed, since the broker logs an error for each that it refuses.
		err := conn.withChannel(func(ch *channel) error {
			if err := b.bindHub(ch); err != nil {
				return err
			}
			return b.bindDirectly(ch)
		})
		if _, refused := channelError(err); refused {
			err = b.declare(conn)
		}
		// Any failure but a refusal is the connection's, which the subscription reports.
		if _, refused := channelError(err); refused {
			failureLog.Failed(err)
		} else if err == nil {
			failureLog.Recovered()
		}
	}
}

// declareInternalExchange declares a durable exchange to which nobody can publish, and which the broker deletes along
// with the last queue that is bound to it.
func declareInternalExchange(ch *channel, name string) error {
	const durable, autoDelete, internal, noWait = true, true, true, false
	return ch.ExchangeDeclare(name, amqp.ExchangeFanout, durable, autoDelete, internal, noWait, nil)
}
