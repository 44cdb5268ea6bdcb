package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

const check = examine.Check("rabbitmq")

// Diagnose implements [transports.Diagnoser]. It looks for topics that have no exchange, and therefore no queue.
//
// AMQP shows no bindings, queue types or policies, so the settings that make RabbitMQ drop messages are always reported
// as unchecked. Nor can Diagnose see that an exchange has no queue. That shows only in publishing, when the broker
// returns the messages and the relay pauses the topic.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	conn, err := p.conn.get(ctx)
	if err != nil {
		return []finding.Finding{check.Skip("mend the connection and run the doctor again", "%v", err)}
	}
	stopWatching := conn.abortOnDeadline(ctx)
	defer stopWatching()
	var findings []finding.Finding
	cure := "start its consumer, or declare the exchange and bind a queue to it"
	if p.routing != nil { // All topics share the one exchange.
		topics, cure = []string{"*"}, "correct the URL's exchange, or declare it"
	}
	for _, topic := range topics {
		exchange := p.config.Exchange.GenerateName(topic)
		if len(exchange) > maxShortString {
			findings = append(findings, check.Fail(longNameCure, "the name of topic %q is over %d bytes", topic, maxShortString))
			continue
		}
		if exchange == "" { // The default exchange always exists.
			continue
		}
		err := conn.withChannel(func(ch *channel) error {
			return ch.ExchangeDeclarePassive(exchange, p.config.Exchange.Type, true, false, false, false, nil)
		})
		switch reason, refused := channelError(err); {
		case isChannelError(err, amqp.AccessRefused):
			findings = append(findings, check.Skip("give this user write permission on the exchange, "+orConfigurePermission,
				"this user may not see whether topic %q has an exchange: %s", topic, reason.Reason))
		case refused:
			findings = append(findings, check.Fail(cure, "no queue can get topic %q: %s", topic, reason.Reason))
		case err != nil:
			return append(findings, check.Skip("mend the connection and run the doctor again", "%v", err))
		}
	}
	if p.routing != nil && p.routing.skipsUnroutable {
		findings = append(findings, check.Warn("declare queues and bindings ahead of traffic, or remove unroutable=skip",
			"an event that no binding matches counts as published, even if its binding is only missing for a moment"))
	}
	return append(findings, invisibleSettings()...)
}

// invisibleSettings returns the findings about the settings that can lose messages and that AMQP gives no way to read.
func invisibleSettings() []finding.Finding {
	const look = "run `rabbitmqctl list_queues name type effective_policy_definition arguments`"
	return []finding.Finding{
		check.Skip(look+"; use quorum queues, remove message-ttl and expires, and give a length limit overflow=reject-publish",
			"AMQP does not show queues' types, bindings or policies: message-ttl, expires, and max-length or max-length-bytes "+
				"with the default overflow each drop confirmed messages"),
		check.Skip(look+"; take delivery-limit out of the policy, or else keep it at 1 or more and consume through an inbox",
			"AMQP does not show a policy's delivery-limit, which drops a message after that many restarts, lost connections or "+
				"consumer timeouts; an inbox parks the message first, unless the limit is 0 or its database is down meanwhile"),
	}
}
