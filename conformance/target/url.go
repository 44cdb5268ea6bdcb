package target

import (
	"context"
	"log/slog"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
)

// FromURL returns one of the built-in brokers, for a Kafka, RabbitMQ or Redis URL such as
// kafka://localhost:9092. It does not connect. The URL's user must be allowed to create and delete topics.
func FromURL(url string) (Broker, error) {
	if err := urls.CheckScheme(url, append([]string{"kafka", "kafkas", "amqp", "amqps"}, redisconn.Schemes...)...); err != nil {
		return Broker{}, err
	}
	switch urls.Scheme(url) {
	case "kafka", "kafkas":
		return kafkaBroker(url)
	case "amqp", "amqps":
		return RabbitMQ(url, "quorum")
	}
	return redisBroker(url)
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
