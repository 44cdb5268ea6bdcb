package rabbitmq_test

import (
	"context"
	"net"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/rabbitmq"
)

func TestSubscribing(t *testing.T) {
	underTest.Subscribing(t, rabbitmqtest.Shared(t).URL(), rabbitmqtest.Shared(t).Process, rabbitmqtest.Shared(t).CheckSaved)
}

func TestConcurrency(t *testing.T) {
	server := rabbitmqtest.Shared(t)
	underTest.Concurrency(t, tt.Broker{
		URL: server.URL(), Process: server.Process, CheckStored: server.CheckSaved,
		OpenThrough: func(dial tt.Dial, settings transports.SubscriberConfig) (transports.Subscriber, error) {
			config, err := rabbitmq.ParseURL(server.URL())
			if err != nil {
				return nil, err
			}
			config.Connection.AmqpConfig = &amqp.Config{Dial: func(network, address string) (net.Conn, error) {
				return dial(context.Background(), network, address)
			}}
			return rabbitmq.NewSubscriber(config, settings)
		},
	})
}

func TestLag(t *testing.T) {
	underTest.Lag(t, rabbitmqtest.Shared(t).URL(), rabbitmqtest.Shared(t).Process)
}

func TestAMessageOutlastsMoreCrashesThanAQuorumQueueAllowsByDefault(t *testing.T) {
	url, topic := rabbitmqtest.Shared(t).URL(), testenv.Name()
	require.NoError(t, underTest.OpenSubscriber(t, url, "c").SubscribeInitialize(topic))
	tt.Publish(t, underTest.Open(t, url), topic, "k", "first", "second")
	for range 25 {
		subscriber, messages := underTest.Subscribe(t, url, "c", topic)
		require.Equal(t, "first", string(tt.Next(t, messages).Payload))
		require.NoError(t, subscriber.Close())
	}
	_, messages := underTest.Subscribe(t, url, "c", topic)
	tt.Expect(t, messages, "first", "second")
}

func TestStrangersMessagesAreDeliveredAndADeletedQueueIsMadeAgain(t *testing.T) {
	url, topic, channel := rabbitmqtest.Shared(t).URL(), testenv.Name(), admin(t)
	_, messages := underTest.Subscribe(t, url, "c", topic)
	require.NoError(t, channel.Publish(topic, "", false, false, amqp.Publishing{}))
	require.NoError(t, channel.Publish(topic, "", false, false, amqp.Publishing{MessageId: "theirs", Headers: amqp.Table{"n": int32(7), "b": []byte("x")}}))
	bare := tt.Next(t, messages)
	require.Empty(t, bare.UUID)
	bare.Ack()
	typed := tt.Next(t, messages)
	require.Equal(t, []string{"theirs", "7", "x"}, []string{typed.UUID, typed.Metadata["n"], typed.Metadata["b"]})
	typed.Ack()

	_, err := channel.QueueDelete(topic+"_c", false, false, false)
	require.NoError(t, err)
	tt.Publish(t, underTest.Open(t, url), topic, "k", "after")
	tt.Expect(t, messages, "after")
}

func TestAQueueWithOtherSettingsIsRefused(t *testing.T) {
	url, topic := rabbitmqtest.Shared(t).URL(), testenv.Name()
	underTest.Stock.CreateTopic(t, url, topic)
	_, err := underTest.OpenSubscriber(t, url, "test").Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "exists with other settings")
}

func TestAUserWithoutConfigureRightsReadsAQueueThatWasSetUp(t *testing.T) {
	server, topic, user := rabbitmqtest.Shared(t), testenv.Name(), testenv.Name()
	require.NoError(t, server.Control(t.Context(), "add_user", user, "secret"))
	require.NoError(t, server.Control(t.Context(), "set_permissions", user, "^$", "^$", ".*"))
	limited := underTest.OpenSubscriber(t, "amqp://"+user+":secret@"+server.Address(), "c")
	_, err := limited.Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "ACCESS_REFUSED")
	require.NoError(t, underTest.OpenSubscriber(t, server.URL(), "c").SubscribeInitialize(topic))
	messages, err := limited.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tt.Publish(t, underTest.Open(t, server.URL()), topic, "k", "read")
	tt.Expect(t, messages, "read")
}

func TestATailIsNeverATopicsOnlyQueue(t *testing.T) {
	url, topic := rabbitmqtest.Shared(t).URL(), testenv.Name()
	_, err := underTest.OpenSubscriber(t, url, "absent").Tail(t.Context(), topic, transports.TailOptions{})
	require.ErrorContains(t, err, "there is no queue")
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, url), tt.Message(topic, "k", "{}")), transports.ErrTopicRefused)

	handMade := boundTopic(t, admin(t), nil)
	_, err = underTest.OpenSubscriber(t, url, handMade).Tail(t.Context(), topic, transports.TailOptions{})
	require.ErrorContains(t, err, "there is no queue", "a queue of the consumer's name may be another topic's")
	tail, err := underTest.OpenSubscriber(t, url, "tail").Tail(t.Context(), handMade, transports.TailOptions{Queue: handMade})
	require.NoError(t, err)
	// More than its queue holds, while it reads nothing.
	large := strings.Repeat("x", 1<<20)
	publisher := underTest.Open(t, url)
	for range 80 {
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(handMade, "k", large)), nil)
	}
	require.Len(t, tt.Next(t, tail).Payload, len(large))
}
