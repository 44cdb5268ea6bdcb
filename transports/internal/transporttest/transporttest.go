// Package transporttest holds the helpers and the checks that the tests of all transports share. [Transport.Basics]
// checks a broker's publisher, [Transport.Subscribing] and [Transport.Concurrency] its subscriber, and [Transport.Lag] both.
package transporttest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/stock"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// Transport is the transport under test. Each transport's tests pass in their own functions: opening by URL through
// package brokers would put all three brokers' clients in the go.sum of a user who imports one.
type Transport struct {
	// Stock opens Watermill's own subscriber for the same broker.
	Stock stock.Opener

	openPublisher  func(url string) (transports.Publisher, error)
	openSubscriber func(url string, config transports.SubscriberConfig) (transports.Subscriber, error)
}

// For returns the Transport that has these Open and OpenSubscriber functions.
func For[P transports.Publisher, S transports.Subscriber](
	open func(string) (P, error), openSubscriber func(string, transports.SubscriberConfig) (S, error), openStock stock.Opener,
) Transport {
	return Transport{
		Stock:         openStock,
		openPublisher: func(url string) (transports.Publisher, error) { return open(url) },
		openSubscriber: func(url string, config transports.SubscriberConfig) (transports.Subscriber, error) {
			return openSubscriber(url, config)
		},
	}
}

// Message returns a message with a new id, whose aggregate id header is key.
func Message(topic, key, payload string) transports.Message {
	msg := message.NewMessage(uuid.NewString(), []byte(payload))
	msg.Metadata.Set(outbox.HeaderAggregateID, key)
	msg.Metadata.Set(outbox.HeaderEventType, "tested")
	return transports.Message{Topic: topic, Key: key, Message: msg}
}

// Open opens a publisher, and closes it at the end of the test. It closes it twice, to check that Close is safe to repeat.
func (tr Transport) Open(t *testing.T, url string) transports.Publisher {
	t.Helper()
	publisher, err := tr.openPublisher(url)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, publisher.Close())
		require.NoError(t, publisher.Close())
	})
	return publisher
}

// Send publishes the messages as one batch, and returns their outcomes.
func Send(t *testing.T, transport transports.Transport, messages ...transports.Message) []error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	return transport.PublishBatch(ctx, messages)
}

// RequireOutcomes checks that each outcome in got wraps the error in the same place in want. A nil in want stands for
// an acknowledgement.
func RequireOutcomes(t *testing.T, got []error, want ...error) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		require.ErrorIs(t, got[i], want[i], "message %d", i)
	}
}

// Basics checks what every publisher must do. The server at url must be running, and is frozen for a moment.
func (tr Transport) Basics(t *testing.T, url string, server *servers.Process) {
	t.Helper()
	t.Run("is a Watermill publisher that keeps order", func(t *testing.T) {
		topic := testenv.Name()
		next, _ := tr.Stock.Subscribe(t, url, topic)
		var messages []*message.Message
		for i := range 200 {
			messages = append(messages, message.NewMessage(uuid.NewString(), []byte(strconv.Itoa(i))))
		}
		require.NoError(t, tr.Open(t, url).Publish(topic, messages...))
		for _, want := range messages {
			require.True(t, want.Equals(next()))
		}
	})
	t.Run("gives up on a frozen server at the deadline, and recovers", func(t *testing.T) {
		topic := testenv.Name()
		tr.Stock.CreateTopic(t, url, topic)
		connected, fresh := tr.Open(t, url), tr.Open(t, url)
		RequireOutcomes(t, Send(t, connected, Message(topic, "k", "before")), nil)
		server.Freeze()
		defer server.Resume()
		for _, publisher := range []transports.Publisher{connected, fresh} {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			outcomes := publisher.PublishBatch(ctx, []transports.Message{Message(topic, "k", "frozen")})
			RequireOutcomes(t, outcomes, transports.ErrUnavailable)
			cancel()
			ctx, cancel = context.WithTimeout(t.Context(), 200*time.Millisecond)
			require.ErrorIs(t, publisher.Ping(ctx), transports.ErrUnavailable)
			cancel()
		}
		server.Resume()
		testenv.WaitFor(t, "recovery", func() bool { return Send(t, connected, Message(topic, "k", "after"))[0] == nil })
		require.NoError(t, fresh.Ping(t.Context()))
	})
	t.Run("sends nothing once closed", func(t *testing.T) {
		publisher := tr.Open(t, url)
		require.NoError(t, publisher.Close())
		require.ErrorIs(t, publisher.Publish("closed", Message("", "k", "{}").Message), transports.ErrUnavailable)
	})
}

// RequireRefused checks that a publisher for url opens, but that Ping and publishing report an outage. Ping's error
// must contain reason, and neither error may contain the password.
func (tr Transport) RequireRefused(t *testing.T, url, reason string) {
	t.Helper()
	publisher := tr.Open(t, url)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	ping := publisher.Ping(ctx)
	require.ErrorContains(t, ping, reason)
	for _, err := range []error{ping, Send(t, publisher, Message("refused", "k", "{}"))[0]} {
		require.ErrorIs(t, err, transports.ErrUnavailable)
		require.NotContains(t, err.Error(), servers.Password)
	}
}
