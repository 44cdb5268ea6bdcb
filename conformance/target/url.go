package target

import (
	"context"
	"errors"
	"log/slog"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/destinations"
	"github.com/outbox/outbox/transports"
)

// FromURL returns one of the built-in brokers, for a URL such as kafka://localhost:9092. It does not connect. The URL's
// user must be allowed to create and delete topics. For an http:// URL see [Webhook], and for SQS package conformance/sqs.
func FromURL(url string) (Broker, error) {
	switch destinations.Of(url) {
	case destinations.Kafka:
		return kafkaBroker(url)
	case destinations.RabbitMQ:
		return RabbitMQ(url, "quorum")
	case destinations.Redis, destinations.Valkey:
		return redisBroker(url)
	case destinations.BullMQ:
		return bullBroker(url)
	case destinations.Webhook:
		broker, _, err := Webhook(url)
		return broker, err
	case destinations.SQS:
		return Broker{}, errors.New("this package does not link the AWS SDK; open the URL with package conformance/sqs")
	default:
		return Broker{}, destinations.CheckScheme(url)
	}
}

// synced is the strongest [Durability.Promise]. Brokers that make it must spell it alike, to be compared.
const synced = "synced to disk"

// consumerOf gives each topic a consumer of its own, so that none waits for another's rebalance.
func consumerOf(topic string, concurrency int) transports.SubscriberConfig {
	return transports.SubscriberConfig{Consumer: topic, Concurrency: concurrency, Logger: slog.New(slog.DiscardHandler)}
}

// withoutConcurrency turns a [Broker.OpenConcurrentSubscriber] into a [Broker.OpenSubscriber].
func withoutConcurrency(
	open func(dial Dial, topic string, concurrency int) (message.Subscriber, error),
) func(Dial, string) (message.Subscriber, error) {
	return func(dial Dial, topic string) (message.Subscriber, error) { return open(dial, topic, 0) }
}

// oversize gives an event a payload of 2 MiB, so that the broker refuses it. That is past
// Kafka's default limit, and past Redis's only if proto-max-bulk-len has been lowered.
func oversize(event *outbox.Event) {
	event.Payload, event.ContentType = make([]byte, 2<<20), "application/octet-stream"
}

// Dial calls d with a background context, for client libraries whose dialers take none.
func (d Dial) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
}

// asInterface converts a constructor's results. On an error it returns a nil interface, not one that holds a nil pointer.
func asInterface[Interface any](value Interface, err error) (none Interface, _ error) {
	if err != nil {
		return none, err
	}
	return value, nil
}
