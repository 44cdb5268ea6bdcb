package transporttest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// AwaitLag waits until a consumer's lag is the wanted one.
func AwaitLag(t *testing.T, reader transports.LagReader, consumer, topic string, want int64) {
	t.Helper()
	last := int64(-1)
	testenv.WaitFor(t, "the lag", func() bool {
		lag, err := reader.Lag(t.Context(), consumer, topic)
		if lag != last {
			t.Logf("the lag is %d, and should become %d; error: %v", lag, want, err)
			last = lag
		}
		return err == nil && lag == want
	})
}

// Lag checks [transports.LagReader] on the subscriber and on the publisher. The server at url must be running, and is
// frozen for a moment. It asks for the lag only while nothing is in hand, since a broker need not count that.
func (tr Transport) Lag(t *testing.T, url string, server *servers.Process) {
	t.Helper()
	topic, publisher := testenv.Name(), tr.Open(t, url)
	consumer, idle := "c"+topic, "idle"+topic
	asking := tr.OpenSubscriber(t, url, idle)
	require.NoError(t, asking.SubscribeInitialize(topic))
	require.NoError(t, tr.OpenSubscriber(t, url, consumer).SubscribeInitialize(topic))
	readers := []transports.LagReader{publisher.(transports.LagReader), asking.(transports.LagReader)}
	expect := func(consumer string, want int64) {
		t.Helper()
		for _, reader := range readers {
			AwaitLag(t, reader, consumer, topic, want)
		}
	}
	expect(consumer, 0)
	PublishNumbers(t, publisher, topic, 5, 1, 4)
	expect(consumer, 20)

	subscriber, messages := tr.SubscribeWith(t, url, topic, transports.SubscriberConfig{Concurrency: 4})
	ExpectNumbers(t, messages, 5, 4)
	expect(consumer, 0)
	Publish(t, publisher, topic, "k", "handled", "in hand", "behind it")
	Expect(t, messages, "handled")
	Next(t, messages)
	require.NoError(t, subscriber.Close())
	expect(consumer, 2)
	expect(idle, 23)

	server.Freeze()
	defer server.Resume()
	for _, reader := range readers {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := reader.Lag(ctx, consumer, topic)
		cancel()
		require.Error(t, err)
	}
	server.Resume()
	expect(consumer, 2)
}
