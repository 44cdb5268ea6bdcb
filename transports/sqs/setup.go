package sqs

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// consumerTag is the tag of a queue that names its consumer.
const consumerTag = "outbox-consumer"

// setUp returns the URL of a topic's queue, once that exists and is this consumer's.
func (s *Subscriber) setUp(ctx context.Context, topic string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	s.queues.urls.Delete(topic) // The queue may have been deleted since it was last found.
	url, err := s.queues.urlOf(ctx, topic)
	owner := s.consumer
	if codeOf(err).isMissingQueue() {
		url, err = s.create(ctx, topic)
	} else if err == nil {
		owner, err = s.claim(ctx, url)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("sqs: %w", classifyCall(err))
	case owner != s.consumer:
		return "", fmt.Errorf("sqs: the queue of %q belongs to the consumer %q, whose events this one would take; "+
			"give each its own queue, or remove the queue's tag %s if that consumer is gone", topic, owner, consumerTag)
	}
	return url, nil
}

func (s *Subscriber) create(ctx context.Context, topic string) (url string, _ error) {
	name, err := s.queues.nameOf(topic)
	if err != nil {
		return "", err
	}
	attributes := map[string]string{"MessageRetentionPeriod": strconv.Itoa(int(longestRetention.Seconds()))}
	if !s.config.Standard {
		// The last two turn high throughput on.
		attributes["FifoQueue"] = "true"
		attributes["DeduplicationScope"] = "messageGroup"
		attributes["FifoThroughputLimit"] = "perMessageGroupId"
	}
	created, err := s.queues.client.CreateQueue(ctx, &awssqs.CreateQueueInput{
		// The tag cannot follow in a call of its own, since SQS may take a second to know a new queue.
		QueueName: &name, Attributes: attributes, Tags: map[string]string{consumerTag: s.consumer},
	})
	if err != nil {
		return "", fmt.Errorf("create the missing queue %q: %w", name, err)
	}
	return aws.ToString(created.QueueUrl), nil
}

// claim returns the queue's consumer, which becomes this one if there was none. A role that may only read messages
// can still subscribe, and goes unchecked.
func (s *Subscriber) claim(ctx context.Context, url string) (owner string, _ error) {
	client := s.queues.client
	listed, err := client.ListQueueTags(ctx, &awssqs.ListQueueTagsInput{QueueUrl: &url})
	if err == nil && listed.Tags[consumerTag] != "" {
		return listed.Tags[consumerTag], nil
	}
	if err == nil {
		_, err = client.TagQueue(ctx, &awssqs.TagQueueInput{QueueUrl: &url, Tags: map[string]string{consumerTag: s.consumer}})
	}
	if codeOf(err).isForbidden() {
		s.logger.WarnContext(ctx, "outbox: another consumer of this queue would go unnoticed; "+
			"allow sqs:ListQueueTags and sqs:TagQueue", "queue", url)
		err = nil
	}
	return s.consumer, err
}
