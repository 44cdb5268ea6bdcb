package rabbitmq_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/rabbitmq"
)

func TestMain(m *testing.M) { testenv.Main(m, rabbitmqtest.URL("Example")) }

var underTest = tt.For(rabbitmq.Open, rabbitmq.OpenSubscriber, rabbitmqtest.StockSubscriber)

func admin(t *testing.T) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(rabbitmqtest.Shared(t).URL())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	channel, err := conn.Channel()
	require.NoError(t, err)
	return channel
}

// boundTopic makes an exchange, and a queue of the same name.
func boundTopic(t *testing.T, channel *amqp.Channel, arguments amqp.Table) string {
	t.Helper()
	name := testenv.Name()
	require.NoError(t, channel.ExchangeDeclare(name, "fanout", true, false, false, false, nil))
	_, err := channel.QueueDeclare(name, true, false, false, false, arguments)
	require.NoError(t, err)
	require.NoError(t, channel.QueueBind(name, "", name, false, nil))
	return name
}

func drain(t *testing.T, channel *amqp.Channel, queue string) map[string]amqp.Delivery {
	t.Helper()
	deliveries := map[string]amqp.Delivery{}
	for {
		delivery, found, err := channel.Get(queue, true)
		require.NoError(t, err)
		if !found {
			return deliveries
		}
		deliveries[delivery.MessageId] = delivery
	}
}

func many(topic string, count int) (messages []transports.Message) {
	for i := range count {
		messages = append(messages, tt.Message(topic, strconv.Itoa(i), "{}"))
	}
	return messages
}

func TestBasics(t *testing.T) {
	underTest.Basics(t, rabbitmqtest.Shared(t).URL(), rabbitmqtest.Shared(t).Process)
}

func TestMessagesArePersistentAndHaveProperties(t *testing.T) {
	channel := admin(t)
	topic := boundTopic(t, channel, amqp.Table{"x-queue-type": "quorum"})
	m := tt.Message(topic, "k", "{}")
	m.Message.Metadata.Set(outbox.HeaderContentType, "application/json")
	m.Message.Metadata.Set(outbox.HeaderOccurredAt, "2026-01-02T03:04:05.678Z")
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, rabbitmqtest.Shared(t).URL()), m), nil)
	got := drain(t, channel, topic)[m.Message.UUID]
	require.Equal(t, amqp.Persistent, got.DeliveryMode)
	require.Equal(t, []string{"tested", "application/json", "2026-01-02T03:04:05Z"},
		[]string{got.Type, got.ContentType, got.Timestamp.UTC().Format(time.RFC3339)})
}

func TestAnExchangeWithoutAQueueRefuses(t *testing.T) {
	channel, publisher := admin(t), underTest.Open(t, rabbitmqtest.Shared(t).URL())
	bound, unbound := boundTopic(t, channel, nil), testenv.Name()
	outcomes := tt.Send(t, publisher, tt.Message(unbound, "a", "{}"), tt.Message(bound, "a", "{}"), tt.Message(unbound, "b", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrTopicRefused, nil, transports.ErrTopicRefused)
	require.ErrorContains(t, outcomes[0], "no queue is bound")
	require.NoError(t, channel.ExchangeDeclarePassive(unbound, "fanout", true, false, false, false, nil))
	require.NoError(t, channel.ExchangeDeclare(unbound, "fanout", true, false, false, false, nil), "it is a durable fanout")

	// Now a topic that has worked, with more returns than one buffer holds.
	require.NoError(t, channel.QueueUnbind(bound, "", bound, nil))
	for _, outcome := range tt.Send(t, publisher, many(bound, 3000)...) {
		require.ErrorIs(t, outcome, transports.ErrTopicRefused)
	}
}

func TestAFullQueuesOutcomesAreExact(t *testing.T) {
	channel := admin(t)
	full := boundTopic(t, channel, amqp.Table{"x-max-length": 100, "x-overflow": "reject-publish"})
	roomy := boundTopic(t, channel, amqp.Table{"x-queue-type": "quorum"})
	var messages []transports.Message
	for i := range 1000 {
		messages = append(messages, tt.Message([]string{full, roomy}[i%2], strconv.Itoa(i), "{}"))
	}
	outcomes := tt.Send(t, underTest.Open(t, rabbitmqtest.Shared(t).URL()), messages...)
	stored := map[string]map[string]amqp.Delivery{full: drain(t, channel, full), roomy: drain(t, channel, roomy)}
	require.Len(t, stored[full], 100)
	require.Len(t, stored[roomy], 500)
	for i, m := range messages {
		if _, found := stored[m.Topic][m.Message.UUID]; found {
			require.NoError(t, outcomes[i])
		} else {
			require.ErrorIs(t, outcomes[i], transports.ErrTopicRefused)
		}
	}
}

func TestAMessageThatWouldCloseTheChannelIsFound(t *testing.T) {
	channel, publisher := admin(t), underTest.Open(t, rabbitmqtest.Shared(t).URL())
	for name, spoil := range map[string]func(transports.Message){
		"a CC header that is not a list": func(m transports.Message) { m.Message.Metadata.Set("CC", "someone") },
		"a long header name":             func(m transports.Message) { m.Message.Metadata.Set(strings.Repeat("h", 256), "v") },
		"headers beyond a frame":         func(m transports.Message) { m.Message.Metadata.Set("h", strings.Repeat("v", 200_000)) },
	} {
		topic := boundTopic(t, channel, nil)
		messages, want := many(topic, 20), make([]error, 20)
		spoil(messages[10])
		want[10] = transports.ErrRejected
		tt.RequireOutcomes(t, tt.Send(t, publisher, messages...), want...)
		require.Len(t, drain(t, channel, topic), 19, name)
	}
}

func TestADeletedExchangeIsDeclaredAgain(t *testing.T) {
	channel, publisher := admin(t), underTest.Open(t, rabbitmqtest.Shared(t).URL())
	deleted, kept := boundTopic(t, channel, nil), boundTopic(t, channel, nil)
	send := func() []error {
		return tt.Send(t, publisher, tt.Message(deleted, "k", "{}"), tt.Message(kept, "k", "{}"))
	}
	tt.RequireOutcomes(t, send(), nil, nil)
	require.NoError(t, channel.ExchangeDelete(deleted, false, false))
	tt.RequireOutcomes(t, send(), transports.ErrTopicRefused, nil)
	tt.RequireOutcomes(t, send(), transports.ErrTopicRefused, nil)
	require.NoError(t, channel.QueueBind(deleted, "", deleted, false, nil))
	tt.RequireOutcomes(t, send(), nil, nil)
}

func TestAUserWithoutConfigureRightsCanPublishWhereAllowed(t *testing.T) {
	server, channel, user := rabbitmqtest.Shared(t), admin(t), testenv.Name()
	allowed, forbidden := boundTopic(t, channel, nil), boundTopic(t, channel, nil)
	require.NoError(t, server.Control(t.Context(), "add_user", user, "secret"))
	require.NoError(t, server.Control(t.Context(), "set_permissions", user, "^$", allowed, "^$"))
	publisher := underTest.Open(t, "amqp://"+user+":secret@"+server.Address())
	outcomes := tt.Send(t, publisher, tt.Message(allowed, "a", "{}"), tt.Message(allowed, "b", "{}"),
		tt.Message(forbidden, "a", "{}"), tt.Message(strings.Repeat("t", 256), "a", "{}"))
	tt.RequireOutcomes(t, outcomes, nil, nil, transports.ErrTopicRefused, transports.ErrTopicRefused)
	require.ErrorContains(t, outcomes[2], "ACCESS_REFUSED")
}

func TestAMemoryAlarmIsAnOutageThatHangsNothing(t *testing.T) {
	server := rabbitmqtest.Shared(t)
	topic := boundTopic(t, admin(t), nil)
	publisher, closing := underTest.Open(t, server.URL()), underTest.Open(t, server.URL())

	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.0000001"))
	for _, p := range []transports.Publisher{publisher, closing} {
		testenv.WaitFor(t, "the alarm", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := errors.Join(p.PublishBatch(ctx, many(topic, 1))...)
			return errors.Is(err, transports.ErrUnavailable) && strings.Contains(err.Error(), "low on memory")
		})
		require.ErrorContains(t, p.Ping(t.Context()), "clear its memory or disk alarm")
	}
	require.NoError(t, closing.Close())
	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.6"))
	testenv.WaitFor(t, "recovery", func() bool { return tt.Send(t, publisher, many(topic, 1)...)[0] == nil })
}

func TestTheCallersConfigIsUsedButAlwaysConfirmed(t *testing.T) {
	channel, queue := admin(t), testenv.Name()
	publisher, err := rabbitmq.New(wmamqp.NewDurableQueueConfig(rabbitmqtest.Shared(t).URL()))
	require.NoError(t, err)
	defer publisher.Close()
	tt.RequireOutcomes(t, tt.Send(t, publisher, many(queue, 1)...), transports.ErrTopicRefused)
	_, err = channel.QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
	tt.RequireOutcomes(t, tt.Send(t, publisher, many(queue, 1)...), nil)
	require.Len(t, drain(t, channel, queue), 1)

	_, err = rabbitmq.New(wmamqp.Config{})
	require.ErrorContains(t, err, "AmqpURI")
	_, err = rabbitmq.New(wmamqp.NewDurableQueueConfig("amqp://u:s3cret@a.test:5672,b.test/"))
	require.ErrorContains(t, err, "several hosts")
}

func TestTLSAndPasswords(t *testing.T) {
	server := rabbitmqtest.Shared(t)
	secure := underTest.Open(t, server.TLSURL()+"?heartbeat=5&cacertfile="+server.CertificateFile())
	tt.RequireOutcomes(t, tt.Send(t, secure, many(boundTopic(t, admin(t), nil), 1)...), nil)
	underTest.RequireRefused(t, server.TLSURL(), "unknown authority")
	underTest.RequireRefused(t, strings.Replace(server.TLSURL(), "amqps", "amqp", 1), "needs amqps://")
	underTest.RequireRefused(t, server.URL()+"missing", "check the virtual host")
	underTest.RequireRefused(t, strings.Replace(server.URL(), servers.Password, servers.Password+"x", 1), "check the user name and password")
	underTest.RequireRefused(t, "amqp://"+testenv.UnusedAddress(t), "connection refused")
}
