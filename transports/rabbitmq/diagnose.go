package rabbitmq

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/examine"
)

// Diagnose looks for topics without an exchange, which therefore have no queue.
// Package doctor calls it.
//
// AMQP shows neither bindings nor queue types without publishing or deleting
// something. An exchange that exists but has no queue shows up as a paused topic.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	const check = examine.Check("rabbitmq")
	conn, err := p.connect(ctx)
	if err != nil {
		return []finding.Finding{check.Skip("mend the connection and run the doctor again", "%v", err)}
	}
	defer conn.watch(ctx)()
	var findings []finding.Finding
	for _, topic := range topics {
		exchange := p.config.Exchange.GenerateName(topic)
		if exchange == "" || len(exchange) > maxShortString {
			continue
		}
		err := conn.withChannel(func(ch *channel) error {
			return ch.ExchangeDeclarePassive(exchange, p.config.Exchange.Type, true, false, false, false, nil)
		})
		if reason, refused := refusal(err); refused {
			findings = append(findings, check.Fail("start its consumer, or declare the exchange and bind a queue to it",
				"no queue can get topic %q: %s", topic, reason.Reason))
		} else if err != nil {
			return append(findings, check.Skip("mend the connection and run the doctor again", "%v", err))
		}
	}
	return append(findings, check.Skip(
		"check with `rabbitmqctl list_queues name type effective_policy_definition arguments` that queues are quorum queues, with overflow reject-publish if limited",
		"AMQP does not show queues' types, limits or bindings"))
}
