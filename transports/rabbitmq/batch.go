package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// When RabbitMQ refuses a message, as for a forbidden exchange or a body over its size limit, it closes the whole
// channel. It does not say which message was at fault, and the outcomes of the others in flight are lost. So messages
// are sent in two ways:
//
//   - Alone, with a round trip for each, until a message of the topic has been confirmed on this connection.
//   - Together, all in flight at once, from then on. If the channel closes, the messages that got no answer are sent
//     again alone, which shows the one at fault, and may duplicate the others.
//
// Say that a new connection gets three messages for orders, and two for audit, which the user may not write to. The
// first for orders goes alone and is confirmed. The first for audit goes alone and is refused, and the second gets the
// same outcome without being sent. The other two for orders then go together.
//
// None of this can reorder the messages of a key (an aggregate's id), because the forwarder, which builds the batches,
// puts only one message of each key in a batch for RabbitMQ.

// PublishBatch implements [transports.Transport]. It publishes the messages without waiting in between, and then waits
// for their confirmations. A message that no queue takes gets [transports.ErrTopicRefused], or with an
// exchange in the URL, [transports.ErrRejected].
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		conn, err := p.conn.get(ctx)
		if err != nil {
			for i := range messages {
				collector.Set(unavailable(err), i)
			}
			return
		}
		var marshaled []*outgoing
		for i, m := range messages {
			out, err := p.marshal(m, conn.Config.FrameSize)
			if err != nil {
				collector.Set(err, i)
				continue
			}
			out.position = i
			marshaled = append(marshaled, out)
		}
		if len(marshaled) == 0 {
			return
		}
		stopWatching := conn.abortOnDeadline(ctx)
		defer stopWatching()
		b := batch{
			publisher: p, conn: conn, collector: collector, pastHalfway: outcomes.Halfway(ctx), refused: map[string]error{},
		}
		b.send(marshaled)
	})
}

// batch is the state of one call of PublishBatch.
type batch struct {
	publisher *Publisher
	conn      *connection
	collector *outcomes.Collector
	// pastHalfway reports whether half of the batch's time is gone, after which no more messages are sent alone.
	pastHalfway func() bool
	// refused holds the outcome of each topic that has refused a message of this batch.
	refused map[string]error
	// outage is set once the connection has failed.
	outage error
}

// send sets the outcome of every message. It sends a message alone unless its topic is known to work, because a refusal
// closes the channel, which would leave the outcomes of other topics' messages unknown.
func (b *batch) send(messages []*outgoing) {
	var together []*outgoing
	for _, m := range messages {
		if _, works := b.conn.confirmedTopics.Load(m.topic); works {
			together = append(together, m)
		} else {
			b.sendAlone(m)
		}
	}
	for chunk := range slices.Chunk(together, maxUnconfirmed) {
		b.sendTogether(chunk)
	}
}

// sendTogether publishes messages on one channel, all in flight at once, and sets their outcomes.
func (b *batch) sendTogether(messages []*outgoing) {
	var unanswered []*outgoing
	err := b.conn.withChannel(func(ch *channel) (err error) {
		unanswered, err = ch.publishAndConfirm(messages, b.setOutcome)
		return err
	})
	if _, closedChannel := channelError(err); closedChannel {
		// One of the unanswered messages made the broker close the channel, and the broker does not say which.
		for _, m := range unanswered {
			b.sendAlone(m)
		}
	} else if err != nil {
		b.outage = unavailable(err)
		if unanswered == nil { // No channel could be opened, so nothing was published.
			unanswered = messages
		}
		for _, m := range unanswered {
			b.collector.Set(b.outage, m.position)
		}
	}
}

// sendAlone publishes one message, waits for its confirmation, and sets its outcome. It does not publish if the batch
// has already met an outage or a refusal of the topic, or has used half of its time.
func (b *batch) sendAlone(m *outgoing) {
	switch {
	case b.outage != nil:
		b.collector.Set(b.outage, m.position)
	case b.refused[m.topic] != nil:
		b.collector.Set(b.refused[m.topic], m.position)
	case b.pastHalfway():
		b.collector.Set(transports.ErrNotSent, m.position)
	default:
		err := b.declare(m)
		if err == nil {
			err = b.conn.withChannel(func(ch *channel) error {
				_, err := ch.publishAndConfirm([]*outgoing{m}, b.setOutcome)
				return err
			})
		}
		if err != nil {
			b.setOutcome(m, b.classify(err))
		}
	}
}

// declare declares a message's exchange, unless the topic is known to work or uses the default exchange, which always
// exists.
func (b *batch) declare(m *outgoing) error {
	if _, works := b.conn.confirmedTopics.Load(m.topic); works || m.exchange == "" {
		return nil
	}
	return declareExchange(b.conn, m.exchange, b.publisher.config)
}

// declareExchange declares an exchange, and ignores the broker's refusal. The exchange may exist with other settings,
// or this user may not be allowed to configure it, and in both cases it may still be usable. If it is not, the next use
// of it fails.
func declareExchange(conn *connection, exchange string, config wmamqp.Config) error {
	err := conn.withChannel(func(ch *channel) error {
		return config.TopologyBuilder.ExchangeDeclare(ch.Channel, exchange, config)
	})
	if _, closedChannel := channelError(err); closedChannel {
		return nil
	}
	return err
}

// classify returns the outcome of a message that failed when it was sent alone, so that a closed channel is known to be
// the fault of that message or its topic. Any other error is the connection's, and is noted as the batch's outage.
func (b *batch) classify(err error) error {
	reason, closedChannel := channelError(err)
	switch {
	case !closedChannel:
		b.outage = unavailable(err)
		return b.outage
	case reason.Code == amqp.PreconditionFailed || reason.Code == amqp.ContentTooLarge:
		return fmt.Errorf("%w: %w", transports.ErrRejected, err)
	default:
		return fmt.Errorf("%w: check the exchange, and the user's configure and write permissions on it: %w",
			transports.ErrTopicRefused, err)
	}
}

// setOutcome records a message's outcome, and what the outcome shows about whether its topic works.
func (b *batch) setOutcome(m *outgoing, outcome error) {
	if routing := b.publisher.routing; routing != nil && errors.Is(outcome, errUnroutable) {
		b.collector.Set(routing.outcomeOfUnroutable(m.routingKey), m.position)
		b.conn.confirmedTopics.Store(m.topic, true) // The exchange has taken the message, and left the channel open.
		return
	}
	b.collector.Set(outcome, m.position)
	if errors.Is(outcome, transports.ErrTopicRefused) {
		b.refused[m.topic] = outcome
		b.conn.confirmedTopics.Delete(m.topic)
	} else if _, works := b.conn.confirmedTopics.Load(m.topic); outcome == nil && !works {
		b.conn.confirmedTopics.Store(m.topic, true)
	}
}
