// Package brokers opens any built-in transport by its URL, so that a change of
// broker is a change of configuration. It links all three clients: a program that
// needs only one can call that transport's Open instead.
package brokers

import (
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
)

// Open returns a publisher for a URL with the scheme kafka, amqp, redis or valkey, or with
// an "s" added for TLS. The last two take "+sentinel" after that, as in rediss+sentinel.
// It connects on first use; call Ping to check it sooner.
// Unknown parameters are refused, and errors never quote the password.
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

func unknownScheme(url string) error {
	return urls.CheckScheme(url, append([]string{"kafka", "kafkas", "amqp", "amqps"}, redisconn.Schemes...)...)
}

// asPublisher keeps a nil pointer from becoming a non-nil interface.
func asPublisher[P transports.Publisher](publisher P, err error) (transports.Publisher, error) {
	if err != nil {
		return nil, err
	}
	return publisher, nil
}

func asSubscriber[S transports.Subscriber](subscriber S, err error) (transports.Subscriber, error) {
	if err != nil {
		return nil, err
	}
	return subscriber, nil
}
