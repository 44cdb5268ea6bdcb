// Package stock reads topics with Watermill's own ("stock") subscribers and unmarshalers, to show that the wire format
// needs nothing of ours to be read. Packages kafkatest, rabbitmqtest and redistest each have an [Opener].
package stock

import (
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
)

// Opener returns a subscriber for a broker's URL. The subscriber reads each topic from its start, and creates a missing one.
type Opener func(url string) (message.Subscriber, error)

// Subscribe reads a topic until stop is called or the test ends. Each call to next waits for a message and acknowledges it.
func (open Opener) Subscribe(tb testing.TB, url, topic string) (next func() *message.Message, stop func()) {
	tb.Helper()
	subscriber, err := open(url)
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
		case <-time.After(testenv.Patience):
			tb.Fatal("no message arrived")
			return nil
		}
	}, stop
}

// CreateTopic subscribes and stops at once, which creates what a consumer reads from: the
// Kafka topic, or the bound RabbitMQ queue.
func (open Opener) CreateTopic(tb testing.TB, url, topic string) {
	tb.Helper()
	_, stop := open.Subscribe(tb, url, topic)
	stop()
}
