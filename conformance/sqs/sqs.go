// Package sqs lets the conformance suite run on Amazon SQS. It is apart so that only those who do that link the AWS SDK.
package sqs

import (
	"context"
	"errors"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/broker/sqsconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/sqs"
)

// Broker returns the broker at a URL that [sqs.Open] takes. It does not connect. The role must be allowed to create and
// delete queues. A killed consumer's messages wait out the visibility time-out, so keep that well below the suite's Patience.
func Broker(url string) (target.Broker, error) {
	parsed, err := sqsconn.ParseURL(url)
	if err != nil {
		return target.Broker{}, err
	}
	s := sqsTarget{parsed}
	return target.Broker{
		Open:                     s.open,
		OpenConcurrentSubscriber: s.openSubscriber,
		OpenSubscriber: func(dial target.Dial, topic string) (message.Subscriber, error) {
			return s.openSubscriber(dial, topic, 0)
		},
		CreateTopic: s.create, DeleteTopic: s.delete,
		Poison: func(event *outbox.Event) {
			event.Payload, event.ContentType = make([]byte, 2<<20), "application/octet-stream"
		},
		Durability: func(context.Context, string) (target.Durability, error) {
			settings := "FIFO queue, high throughput"
			if parsed.Standard {
				settings = "standard queue"
			}
			return target.Durability{Promise: "as the service promises", Settings: settings}, nil
		},
	}, nil
}

type sqsTarget struct{ url sqsconn.URL }

func (s sqsTarget) config() sqs.Config {
	return sqs.Config{Standard: s.url.Standard, VisibilityTimeout: s.url.VisibilityTimeout}
}

func (s sqsTarget) open(dial target.Dial) (transports.Transport, error) {
	client, err := s.url.NewClient(dial)
	if err != nil {
		return nil, err
	}
	return sqs.New(client, s.config())
}

func (s sqsTarget) openSubscriber(dial target.Dial, topic string, concurrency int) (message.Subscriber, error) {
	client, err := s.url.NewClient(dial)
	if err != nil {
		return nil, err
	}
	return sqs.NewSubscriber(client, s.config(),
		transports.SubscriberConfig{Consumer: topic, Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler)})
}

func (s sqsTarget) create(_ context.Context, topic string) error {
	subscriber, err := s.openSubscriber(nil, topic, 0)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	return subscriber.(message.SubscribeInitializer).SubscribeInitialize(topic)
}

func (s sqsTarget) delete(ctx context.Context, topic string) error {
	client, clientErr := s.url.NewClient(nil)
	name, nameErr := sqsconn.QueueName(topic, s.url.Standard)
	if err := errors.Join(clientErr, nameErr); err != nil {
		return err
	}
	found, err := client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &name})
	if err == nil {
		_, err = client.DeleteQueue(ctx, &awssqs.DeleteQueueInput{QueueUrl: found.QueueUrl})
	}
	if _, isGone := errors.AsType[*types.QueueDoesNotExist](err); isGone {
		return nil
	}
	return err
}
