// Package brokers opens any built-in transport by its URL, so that a change of broker is a change of configuration. It
// links the clients of Kafka, RabbitMQ and Redis: a program that needs only one can call that transport's Open instead.
package brokers

import (
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
)

// Open returns a publisher for a URL. The scheme is kafka, amqp, redis or valkey, with an "s" added for TLS. For
// Sentinels, add "+sentinel" to a Redis or Valkey scheme, as in rediss+sentinel. [kafka.Open], [rabbitmq.Open] and
// [redisstreams.Open] describe the rest of the URL.
//
// The publisher connects on first use; call its Ping to check the connection sooner. Unknown parameters are refused,
// and errors never quote the password.
func Open(url string) (transports.Publisher, error) {
	switch urls.Scheme(url) {
	case "kafka", "kafkas":
		return asPublisher(kafka.Open(url))
	case "amqp", "amqps":
		return asPublisher(rabbitmq.Open(url))
	}
	if redisconn.IsURL(url) {
		return asPublisher(redisstreams.Open(url))
	}
	return nil, unknownScheme(url)
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, config transports.SubscriberConfig) (transports.Subscriber, error) {
	switch urls.Scheme(url) {
	case "kafka", "kafkas":
		return asSubscriber(kafka.OpenSubscriber(url, config))
	case "amqp", "amqps":
		return asSubscriber(rabbitmq.OpenSubscriber(url, config))
	}
	if redisconn.IsURL(url) {
		return asSubscriber(redisstreams.OpenSubscriber(url, config))
	}
	return nil, unknownScheme(url)
}

// unknownScheme returns the error for a URL that no transport takes, with the list of the schemes that would do.
func unknownScheme(url string) error {
	return urls.CheckScheme(url, append([]string{"kafka", "kafkas", "amqp", "amqps"}, redisconn.Schemes...)...)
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
