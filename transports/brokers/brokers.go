// Package brokers opens a built-in transport by its URL, so that a change of broker is a change of configuration. It
// links the clients of Kafka, RabbitMQ and Redis: a program that needs only one can call that transport's Open instead.
//
// It leaves out SQS, so as not to link the AWS SDK. Package sqs has an Open and an OpenSubscriber of the same shape.
package brokers

import (
	"errors"
	"fmt"

	"github.com/outbox/outbox/internal/broker/destinations"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/bullmq"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
	"github.com/outbox/outbox/transports/webhook"
)

// Open returns a publisher for a URL. The scheme is kafka, amqp, redis or valkey, with an "s" added for TLS. For
// Sentinels, add "+sentinel" to a Redis or Valkey scheme, as in rediss+sentinel. [kafka.Open], [rabbitmq.Open] and
// [redisstreams.Open] describe the rest of the URL. It also takes the URLs of [bullmq.Open] and [webhook.Open].
//
// The publisher connects on first use; call its Ping to check the connection sooner. Unknown parameters are refused,
// and errors never quote the password.
func Open(url string) (transports.Publisher, error) {
	switch destinations.Of(url) {
	case destinations.Kafka:
		return asPublisher(kafka.Open(url))
	case destinations.RabbitMQ:
		return asPublisher(rabbitmq.Open(url))
	case destinations.Webhook:
		return asPublisher(webhook.Open(url))
	case destinations.BullMQ:
		return asPublisher(bullmq.Open(url))
	case destinations.Redis, destinations.Valkey:
		return asPublisher(redisstreams.Open(url))
	default:
		return nil, unknownScheme(url)
	}
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect. For BullMQ and webhooks, which
// have consumers of their own, the error wraps [errors.ErrUnsupported].
func OpenSubscriber(url string, config transports.SubscriberConfig) (transports.Subscriber, error) {
	switch destinations.Of(url) {
	case destinations.Kafka:
		return asSubscriber(kafka.OpenSubscriber(url, config))
	case destinations.RabbitMQ:
		return asSubscriber(rabbitmq.OpenSubscriber(url, config))
	case destinations.Webhook:
		return nil, fmt.Errorf("a webhook has no subscriber, as its endpoint gets the events: %w", errors.ErrUnsupported)
	case destinations.BullMQ:
		return nil, fmt.Errorf("BullMQ has no subscriber, as its own Workers take the jobs: %w", errors.ErrUnsupported)
	case destinations.Redis, destinations.Valkey:
		return asSubscriber(redisstreams.OpenSubscriber(url, config))
	default:
		return nil, unknownScheme(url)
	}
}

// unknownScheme returns the error for a URL that no transport takes, with the list of the schemes that would do.
func unknownScheme(url string) error {
	if destinations.Of(url) == destinations.SQS {
		return errors.New("this package does not link the AWS SDK; open the URL with package transports/sqs")
	}
	return destinations.CheckScheme(url)
}

// asPublisher converts a constructor's result to the interface. Returning that result directly would turn the nil
// pointer that comes with an error into an interface that is not nil.
func asPublisher[P transports.Publisher](publisher P, err error) (transports.Publisher, error) {
	if err != nil {
		return nil, err
	}
	return publisher, nil
}

// asSubscriber is [asPublisher] for subscribers.
func asSubscriber[S transports.Subscriber](subscriber S, err error) (transports.Subscriber, error) {
	if err != nil {
		return nil, err
	}
	return subscriber, nil
}
