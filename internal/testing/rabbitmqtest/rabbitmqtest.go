// Package rabbitmqtest runs private RabbitMQ nodes and clusters.
// It is apart from packages servers and testenv so that only the tests that use RabbitMQ link its client.
package rabbitmqtest

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports/rabbitmq"
)

var shared = testenv.Share(Start)

// Shared returns the server that the binary's tests share. A test that reconfigures its server uses [testenv.Own].
func Shared(tb testing.TB) *Server {
	tb.Helper()
	return shared.For(tb)
}

// URL has [testenv.Main] set RABBITMQ_URL to the shared server, for the Example function that the argument names.
func URL(example string) testenv.Variable { return testenv.BrokerURL(example, "RABBITMQ_URL", shared) }

// StockSubscriber returns Watermill's own ("stock") RabbitMQ subscriber, and is a
// [stock.Opener]. The subscriber declares and reads the durable queue "<topic>_test".
func StockSubscriber(url string) (message.Subscriber, error) {
	config, err := rabbitmq.ParseURL(url)
	if err != nil {
		return nil, err
	}
	config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicNameWithSuffix("test")
	config.Consume.Qos.PrefetchCount = 500
	return wmamqp.NewSubscriber(config, watermill.NopLogger{})
}
