package rabbitmq_test

import (
	"log/slog"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func (topic testTopic) deleteExchange() {
	topic.Helper()
	require.NoError(topic, admin(topic.T).ExchangeDelete(topic.name, false, false))
}

func TestEveryConsumerGetsAllWhenOneRestartsAfterTheExchangeIsDeleted(t *testing.T) {
	t.Parallel()
	onEachQueueType(t, func(t *testing.T, topic testTopic) {
		_, running := topic.subscribe("running", 0)
		restarted, _ := topic.subscribe("restarted", 0)
		stopped, _ := topic.subscribe("stopped", 0)
		require.NoError(t, stopped.Close())
		topic.deleteExchange()
		require.NoError(t, restarted.Close())
		_, messages := topic.subscribe("restarted", 0)
		topic.publish(numbered(3)...)

		tt.Expect(t, messages, numbered(3)...)
		tt.Expect(t, running, numbered(3)...)
		_, messages = topic.subscribe("stopped", 0)
		tt.Expect(t, messages, numbered(3)...)
	})
}

func TestRunningConsumersMendTheirBindings(t *testing.T) {
	t.Parallel()
	onEachQueueType(t, func(t *testing.T, topic testTopic) {
		_, first := topic.subscribe("first", 0)
		_, second := topic.subscribe("second", 8)
		topic.deleteExchange()
		topic.publish(numbered(3)...) // This tries again until some queue is bound.
		tt.Expect(t, first, numbered(3)...)
		tt.Expect(t, second, numbered(3)...)
	})
}

func TestAUserWithoutPermissionsOnTheHubMendsItsOwnBindingOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, amqp.QueueTypeQuorum)
	require.NoError(t, admin(t).ExchangeDeclare(topic.name, "fanout", true, false, false, false, nil))
	var log testenv.Log
	messages, err := topic.as("_c$", "_c$", ".*").
		open(transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(&log, nil))}).
		Subscribe(t.Context(), topic.name)
	require.NoError(t, err)
	topic.deleteExchange()
	testenv.WaitFor(t, "a warning", func() bool { return strings.Contains(log.Logged(), "a queue cannot be bound") })
	topic.publish("after") // The publisher declares the exchange, which this user may not.
	tt.Expect(t, messages, "after")
}
