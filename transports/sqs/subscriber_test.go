package sqs_test

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/testing/sqstest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/sqs"
)

const shortVisibility = 5 * time.Second

func subscriberThrough(t *testing.T, dial tt.Dial, config transports.SubscriberConfig) (transports.Subscriber, error) {
	t.Helper()
	return sqs.NewSubscriber(newClient(t, dial), sqs.Config{VisibilityTimeout: shortVisibility}, config)
}

func TestConcurrency(t *testing.T) {
	t.Parallel()
	// With this time-out, messages come again in time only if a subscriber that closes gives them back.
	transport.Concurrency(t, tt.Broker{
		URL: sqstest.Shared(t).URL() + "?visibility_timeout=1h",
		OpenThrough: func(dial tt.Dial, config transports.SubscriberConfig) (transports.Subscriber, error) {
			return subscriberThrough(t, dial, config)
		},
	})
}

func TestSharing(t *testing.T) {
	t.Parallel()
	transport.Sharing(t, sqstest.Shared(t).URL()+"?visibility_timeout=1h")
}

func TestAMessageInHandStaysInvisible(t *testing.T) {
	t.Parallel()
	url, topic := sqstest.Shared(t).URL()+"?visibility_timeout="+shortVisibility.String(), testenv.Name()
	subscriber, first := transport.Subscribe(t, url, "c", topic)
	tt.Publish(t, transport.Open(t, url), topic, "k", "slow", "behind it")
	inHand := tt.Next(t, first)
	_, second := transport.Subscribe(t, url, "c", topic)
	select {
	case <-second:
		t.Fatal("another process got the key")
	case <-inHand.Context().Done():
		t.Fatal("the message was taken back")
	case <-time.After(shortVisibility * 3 / 2): // No event shows that a message will not come.
	}
	tt.AwaitLag(t, subscriber.(transports.LagReader), "c", topic, 2)
	inHand.Ack()
	require.NoError(t, subscriber.Close())
	tt.Expect(t, second, "behind it")
}

func TestAMessageIsTakenBackBeforeAnotherProcessGetsIt(t *testing.T) {
	t.Parallel()
	url, topic := sqstest.Shared(t).URL(), testenv.Name()
	var network proxy.Network
	defer network.Set(proxy.Healthy)
	stalled, err := subscriberThrough(t, network.NewClient().Dial,
		transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stalled.Close()) })
	messages, err := stalled.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tt.Publish(t, transport.Open(t, url), topic, "k", "event")
	inHand := tt.Next(t, messages)
	network.Set(proxy.Stall)
	_, second := transport.Subscribe(t, url, "c", topic)
	tt.Expect(t, second, "event")
	require.Error(t, inHand.Context().Err())
}

func TestAQueueHasOneConsumerAndNoTail(t *testing.T) {
	t.Parallel()
	url, topic := sqstest.Shared(t).URL(), testenv.Name()
	billing := transport.OpenSubscriber(t, url, "billing")
	require.NoError(t, billing.SubscribeInitialize(topic))
	require.NoError(t, billing.SubscribeInitialize(topic))
	_, err := transport.OpenSubscriber(t, url, "mail").Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, `belongs to the consumer "billing"`)
	_, err = billing.Tail(t.Context(), topic, transports.TailOptions{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
