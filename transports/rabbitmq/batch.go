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

// PublishBatch implements [transports.Transport], with all messages in flight at once.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		conn, err := p.connect(ctx)
		var marshaled []*outgoing
		for i, m := range messages {
			if err != nil {
				collector.Set(unavailable(err), i)
			} else if out, err := p.marshal(m, conn.Config.FrameSize); err != nil {
				collector.Set(err, i)
			} else {
				out.position = i
				marshaled = append(marshaled, out)
			}
		}
		if len(marshaled) > 0 {
			defer conn.watch(ctx)()
			b := batch{publisher: p, conn: conn, collector: collector, pastHalfway: outcomes.Halfway(ctx), refused: map[string]error{}}
			b.send(marshaled)
		}
	})
}

// batch is one call to PublishBatch.
type batch struct {
	publisher   *Publisher
	conn        *connection
	collector   *outcomes.Collector
	pastHalfway func() bool
	refused     map[string]error
	// outage is set once the connection has failed.
	outage error
}

// send tries a topic that is not known to work with one message alone. A refusal
// closes the channel, which would leave other topics' messages unknown.
func (b *batch) send(messages []*outgoing) {
	var together []*outgoing
	for _, m := range messages {
		if _, works := b.conn.working.Load(m.topic); works {
			together = append(together, m)
		} else {
			b.sendAlone(m)
		}
	}
	for chunk := range slices.Chunk(together, maxUnconfirmed) {
		b.sendTogether(chunk)
	}
}

func (b *batch) sendTogether(messages []*outgoing) {
	var unsettled []*outgoing
	err := b.conn.withChannel(func(ch *channel) (err error) {
		unsettled, err = ch.pipeline(messages, b.settle)
		return err
	})
	if _, closedChannel := refusal(err); closedChannel {
		// One of these is to blame, and the broker does not say which.
		for _, m := range unsettled {
			b.sendAlone(m)
		}
	} else if err != nil {
		b.outage = unavailable(err)
		if unsettled == nil {
			unsettled = messages
		}
		setAll(b.collector, unsettled, b.outage)
	}
}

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
				_, err := ch.pipeline([]*outgoing{m}, b.settle)
				return err
			})
		}
		if err != nil {
			b.settle(m, b.classify(err))
		}
	}
}

// declare makes the exchange if it may be missing.
func (b *batch) declare(m *outgoing) error {
	if _, works := b.conn.working.Load(m.topic); works || m.exchange == "" {
		return nil
	}
	return declareExchange(b.conn, m.exchange, b.publisher.config)
}

// declareExchange accepts one that exists with other settings, or that this user may not configure.
func declareExchange(conn *connection, exchange string, config wmamqp.Config) error {
	err := conn.withChannel(func(ch *channel) error { return config.TopologyBuilder.ExchangeDeclare(ch.Channel, exchange, config) })
	if _, closedChannel := refusal(err); closedChannel {
		return nil
	}
	return err
}

// classify is for a message that failed alone.
func (b *batch) classify(err error) error {
	reason, closedChannel := refusal(err)
	switch {
	case !closedChannel:
		b.outage = unavailable(err)
		return b.outage
	case reason.Code == amqp.PreconditionFailed || reason.Code == amqp.ContentTooLarge:
		return fmt.Errorf("%w: %w", transports.ErrRejected, err)
	default:
		return fmt.Errorf("%w: check the exchange, and the user's configure and write permissions on it: %w", transports.ErrTopicRefused, err)
	}
}

func (b *batch) settle(m *outgoing, outcome error) {
	b.collector.Set(outcome, m.position)
	if errors.Is(outcome, transports.ErrTopicRefused) {
		b.refused[m.topic] = outcome
		b.conn.working.Delete(m.topic)
	} else if _, works := b.conn.working.Load(m.topic); outcome == nil && !works {
		b.conn.working.Store(m.topic, true)
	}
}
