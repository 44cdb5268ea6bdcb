package sqs

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/outbox/outbox/internal/broker/sqsconn"
	"github.com/outbox/outbox/transports"
)

// queues finds the queues of topics. It is safe for concurrent use.
type queues struct {
	client     *awssqs.Client
	isStandard bool
	// urls maps a topic to its queue's URL, which is made of the account and the name, and so outlasts the queue.
	urls sync.Map
}

func (q *queues) nameOf(topic string) (string, error) {
	name, err := sqsconn.QueueName(topic, q.isStandard)
	if err != nil {
		return "", fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	}
	return name, nil
}

func (q *queues) urlOf(ctx context.Context, topic string) (string, error) {
	if url, isKnown := q.urls.Load(topic); isKnown {
		return url.(string), nil
	}
	name, err := q.nameOf(topic)
	if err != nil {
		return "", err
	}
	found, err := q.client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &name})
	if err != nil {
		return "", fmt.Errorf("the queue %q: %w", name, err)
	}
	url := aws.ToString(found.QueueUrl)
	q.urls.Store(topic, url)
	return url, nil
}

// queueAttributes are a queue's settings and counts, by SQS's names for them.
type queueAttributes map[string]string

func (a queueAttributes) number(name types.QueueAttributeName) int64 {
	number, _ := strconv.ParseInt(a[string(name)], 10, 64) // An attribute that the queue lacks counts as zero.
	return number
}

func (q *queues) attributesOf(ctx context.Context, topic string) (queueAttributes, error) {
	url, err := q.urlOf(ctx, topic)
	if err != nil {
		return nil, err
	}
	found, err := q.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
		QueueUrl: &url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return nil, err
	}
	return found.Attributes, nil
}

// lag counts a queue's messages, in hand or not.
func (q *queues) lag(ctx context.Context, topic string) (int64, error) {
	attributes, err := q.attributesOf(ctx, topic)
	if err != nil {
		return 0, fmt.Errorf("sqs: %w", classifyCall(err))
	}
	return attributes.number(types.QueueAttributeNameApproximateNumberOfMessages) +
		attributes.number(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible), nil
}
