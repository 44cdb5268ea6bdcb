package sqs

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

const (
	// longestRetention is the longest that SQS can keep a message.
	longestRetention = 14 * 24 * time.Hour

	check = examine.Check("sqs")
)

// Ping implements [transports.Transport]. It asks for a queue that need not exist. That needs no permission, since a
// refusal shows as well that SQS is up and knows the credentials.
func (p *Publisher) Ping(ctx context.Context) error {
	if p.isClosed.Load() {
		return errClosed
	}
	_, err := p.queues.client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: aws.String("outbox-ping")})
	if code := codeOf(err); err == nil || code.isMissingQueue() || code.isForbidden() {
		return nil
	}
	return unavailable(err)
}

// Lag implements [transports.LagReader]. A queue has one consumer, so the name is ignored.
func (p *Publisher) Lag(ctx context.Context, _, topic string) (int64, error) {
	return p.queues.lag(ctx, topic)
}

// Diagnose implements [transports.Diagnoser]. It checks that each topic's queue exists, and that it would keep events.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) (findings []finding.Finding) {
	if err := p.Ping(ctx); err != nil {
		return []finding.Finding{check.Fail("check the region, the endpoint and the credentials", "%v", err)}
	}
	if p.queues.isStandard {
		findings = append(findings, check.Warn("use FIFO queues if order matters", "standard queues keep no order"))
	}
	for _, topic := range topics {
		findings = append(findings, p.diagnoseQueue(ctx, topic)...)
	}
	return check.OrOK(findings, "each topic has a FIFO queue that keeps messages for 14 days")
}

func (p *Publisher) diagnoseQueue(ctx context.Context, topic string) (findings []finding.Finding) {
	if _, err := p.queues.urlOf(ctx, topic); err != nil {
		return []finding.Finding{check.Fail("mend that; its events wait in the outbox meanwhile",
			"the topic %q cannot be sent: %v", topic, classifyCall(err))}
	}
	attributes, err := p.queues.attributesOf(ctx, topic)
	if err != nil {
		return []finding.Finding{check.Skip("allow sqs:GetQueueAttributes", "the queue of %q cannot be checked: %v", topic, err)}
	}
	kept := time.Duration(attributes.number(types.QueueAttributeNameMessageRetentionPeriod)) * time.Second
	if kept > 0 && kept < longestRetention {
		findings = append(findings, check.Warn("set its MessageRetentionPeriod to 1209600, which is 14 days",
			"the queue of %q drops a message after %s, handled or not", topic, kept))
	}
	if attributes[string(types.QueueAttributeNameRedrivePolicy)] != "" && !p.queues.isStandard {
		findings = append(findings, check.Warn("remove the RedrivePolicy if the consumer has an inbox, which keeps dead letters",
			"the queue of %q moves a message that is received too often away, and its key's later ones then go ahead", topic))
	}
	return findings
}
