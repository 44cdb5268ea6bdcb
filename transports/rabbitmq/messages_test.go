package rabbitmq_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/rabbitmq"
)

// configureChecked clears the passive flag of each declaration that it sends. The server then asks
// for the configure permission, as RabbitMQ 4.2.6 and 4.3.0 do for a passive declaration too.
type configureChecked struct{ net.Conn }

func (c configureChecked) Write(frame []byte) (int, error) {
	const methodFrame, methodAt, firstNameAt = 1, 7, 13
	const exchangeDeclare, queueDeclare = 40<<16 | 10, 50<<16 | 10
	if len(frame) > firstNameAt && frame[0] == methodFrame {
		if names := map[uint32]int{exchangeDeclare: 2, queueDeclare: 1}[binary.BigEndian.Uint32(frame[methodAt:])]; names > 0 {
			flagsAt := firstNameAt
			for range names {
				flagsAt += 1 + int(frame[flagsAt])
			}
			frame = bytes.Clone(frame)
			frame[flagsAt] &^= 1
		}
	}
	return c.Conn.Write(frame)
}

func TestAUserWhoMayNotDeclarePassivelyStillReadsAndIsToldTheCause(t *testing.T) {
	t.Parallel()
	server, topic, user := rabbitmqtest.Shared(t), testenv.Name(), testenv.Name()
	require.NoError(t, server.Control(t.Context(), "add_user", user, "secret"))
	require.NoError(t, server.Control(t.Context(), "set_permissions", user, "^$", ".*", ".*"))
	config := wmamqp.NewDurablePubSubConfig("amqp://"+user+":secret@"+server.Address(), nil)
	config.Connection.AmqpConfig = &amqp.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(t.Context(), network, address)
		return configureChecked{conn}, err
	}}
	subscriber, err := rabbitmq.NewSubscriber(config, transports.SubscriberConfig{Consumer: "c"})
	require.NoError(t, err)
	defer subscriber.Close()
	publisher, err := rabbitmq.New(config)
	require.NoError(t, err)
	defer publisher.Close()

	_, err = subscriber.Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "may not declare it")
	require.NoError(t, underTest.OpenSubscriber(t, server.URL(), "c").SubscribeInitialize(topic))
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tt.Publish(t, publisher, topic, "k", "read")
	tt.Expect(t, messages, "read")

	require.ErrorContains(t, subscriber.SubscribeInitialize(topic), "4.3.0")
	_, err = subscriber.Tail(t.Context(), topic, transports.TailOptions{})
	require.ErrorContains(t, err, "may not see whether")
	found := publisher.Diagnose(t.Context(), []string{topic})[0]
	require.Equal(t, finding.Unchecked, found.Level)
	require.Contains(t, found.Summary, "may not see whether")
}

func TestTheDoctorNamesWhatItCannotSee(t *testing.T) {
	t.Parallel()
	findings := transports.Diagnose(t.Context(), underTest.Open(t, rabbitmqtest.Shared(t).URL()), []string{strings.Repeat("t", 256)})
	require.Equal(t, finding.Problem, findings[0].Level)
	require.Contains(t, findings[0].Summary, "over 255 bytes")
	for _, found := range findings[1:] {
		require.Equal(t, finding.Unchecked, found.Level)
	}
	for _, setting := range []string{"delivery-limit", "message-ttl", "expires", "max-length", "consumer timeouts"} {
		require.Contains(t, fmt.Sprint(findings), setting)
	}
}

func TestAClosedIdleConnectionIsNoOutageAndALimitIsNamed(t *testing.T) {
	t.Parallel()
	server, vhost, topic := rabbitmqtest.Shared(t), testenv.Name(), testenv.Name()
	control := func(args ...string) { require.NoError(t, server.Control(t.Context(), args...)) }
	control("add_vhost", vhost)
	control("set_permissions", "--vhost", vhost, "outbox", ".*", ".*", ".*")
	url := server.URL() + vhost
	var log testenv.Log
	subscriber, err := rabbitmq.OpenSubscriber(url,
		transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	publisher := underTest.Open(t, url)
	require.NoError(t, publisher.Ping(t.Context()))

	control("close_all_connections", "--vhost", vhost, "idle")
	testenv.WaitFor(t, "the subscriber to notice", func() bool { return log.Logged() != "" })
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", "after")), nil)
	tt.Expect(t, messages, "after")
	require.Contains(t, log.Logged(), "CONNECTION_FORCED - idle")
	require.NotContains(t, log.Logged(), "WARN")

	control("set_vhost_limits", "--vhost", vhost, `{"max-queues": 1}`)
	err = underTest.OpenSubscriber(t, url, "another").SubscribeInitialize(topic)
	require.ErrorContains(t, err, "queue limit")
	require.NotContains(t, err.Error(), "delete it")
	control("set_vhost_limits", "--vhost", vhost, `{"max-connections": 0}`)
	underTest.RequireRefused(t, url, "connection limit")
}

func TestAMessageIsTakenBackWhenItsConsumerIsCancelled(t *testing.T) {
	t.Parallel()
	url, topic := rabbitmqtest.Shared(t).URL(), testenv.Name()
	_, messages := underTest.Subscribe(t, url, "c", topic)
	tt.Publish(t, underTest.Open(t, url), topic, "k", "in hand")
	inHand := tt.Next(t, messages)
	_, err := admin(t).QueueDelete(topic+"_c", false, false, false)
	require.NoError(t, err)
	testenv.WaitFor(t, "its context to end", func() bool { return inHand.Context().Err() != nil })
}
