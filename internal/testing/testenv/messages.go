package testenv

import (
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/stock"
)

// Subscribe reads a topic from its start with the stock Watermill subscriber, creating
// it if need be. Each call to next waits for a message and acknowledges it.
func Subscribe(tb testing.TB, url, topic string) (next func() *message.Message, stop func()) {
	tb.Helper()
	subscriber, err := stock.Subscriber(url, "test")
	require.NoError(tb, err)
	messages, err := subscriber.Subscribe(tb.Context(), topic)
	require.NoError(tb, err)
	stop = sync.OnceFunc(func() { require.NoError(tb, subscriber.Close()) })
	tb.Cleanup(stop)
	return func() *message.Message {
		tb.Helper()
		select {
		case msg := <-messages:
			require.NotNil(tb, msg, "the subscription ended")
			msg.Ack()
			return msg
		case <-time.After(Patience):
			tb.Fatal("no message arrived")
			return nil
		}
	}, stop
}

// CreateTopic makes what a consumer would: the Kafka topic, or the bound RabbitMQ queue.
func CreateTopic(tb testing.TB, url, topic string) {
	tb.Helper()
	_, stop := Subscribe(tb, url, topic)
	stop()
}
