package transporttest

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// Dial opens a TCP connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Broker is a running server for [Transport.Concurrency].
type Broker struct {
	URL string
	// Process is killed and restarted. It is nil for an emulator that would lose its messages.
	Process *servers.Process
	// CheckStored may be nil. It is the function that [Transport.Subscribing] takes.
	CheckStored func(topic string) error
	// OpenThrough opens a subscriber for URL that makes all its connections with dial.
	OpenThrough func(dial Dial, config transports.SubscriberConfig) (transports.Subscriber, error)
}

// Concurrency checks what every subscriber must do with [transports.SubscriberConfig.Concurrency].
func (tr Transport) Concurrency(t *testing.T, broker Broker) {
	t.Helper()
	t.Run("on a running broker", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, Broker){
			"so many keys are in hand, and no more":        tr.soManyKeysAreInHand,
			"a blocked key delays only itself":             tr.aBlockedKeyDelaysOnlyItself,
			"each key keeps its order through nacks":       tr.eachKeyKeepsItsOrderThroughNacks,
			"the unhandled come again after Close":         tr.theUnhandledComeAgainAfterClose,
			"the unhandled come again after a cut":         tr.theUnhandledComeAgainAfterACut,
			"processes of any setting replace one another": tr.processesReplaceOneAnother,
			"a setting out of range is refused":            tr.aSettingOutOfRangeIsRefused,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, broker)
			})
		}
	})
	if broker.Process == nil {
		return
	}
	t.Run("the unhandled come again after a restart of the broker", func(t *testing.T) {
		testenv.Slow(t)
		topic := testenv.Name()
		_, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 4})
		inHand := tr.leaveTwoKeysUnhandled(t, broker.URL, topic, messages)
		testenv.WaitFor(t, "the subscription to be on disk", func() bool {
			return broker.CheckStored == nil || broker.CheckStored(topic) == nil
		})
		broker.Process.Kill()
		awaitTakenBack(t, inHand)
		require.NoError(t, broker.Process.Start(t.Context()))
		expectTheTwoKeys(t, messages)
	})
}

// SubscribeWith is [Transport.Subscribe] with any settings. The consumer's default name is "c" and the topic's name,
// and the default logger writes to the test's output.
func (tr Transport) SubscribeWith(
	t *testing.T, url, topic string, config transports.SubscriberConfig,
) (transports.Subscriber, <-chan *message.Message) {
	t.Helper()
	if config.Consumer == "" {
		config.Consumer = "c" + topic
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	subscriber, err := tr.openSubscriber(url, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, subscriber.Close()) })
	require.NoError(t, subscriber.SubscribeInitialize(topic))
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	return subscriber, messages
}

func keyOf(msg *message.Message) string { return msg.Metadata[outbox.HeaderAggregateID] }

func (tr Transport) soManyKeysAreInHand(t *testing.T, broker Broker) {
	const concurrency, keys = 6, 9
	topic := testenv.Name()
	_, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: concurrency})
	PublishNumbers(t, tr.Open(t, broker.URL), topic, keys, 1, 2)
	var inHand []*message.Message
	take := func() {
		msg := Next(t, messages)
		for _, other := range inHand {
			require.NotEqual(t, keyOf(other), keyOf(msg), "a key is in two hands")
		}
		inHand = append(inHand, msg)
	}
	for range concurrency {
		take()
	}
	for range 3 {
		select {
		case <-messages:
			t.Fatal("more messages are in hand than the concurrency allows")
		case <-time.After(100 * time.Millisecond): // No event shows that a message will not come.
		}
		inHand[0].Ack()
		inHand = inHand[1:]
		take()
	}
}

func (tr Transport) aBlockedKeyDelaysOnlyItself(t *testing.T, broker Broker) {
	const keys, perKey = 16, 50 // With so many keys, some share a Kafka partition with the blocked one.
	topic, publisher := testenv.Name(), tr.Open(t, broker.URL)
	_, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 2})
	Publish(t, publisher, topic, "blocked", "in hand", "behind it")
	blocked := Next(t, messages)
	PublishNumbers(t, publisher, topic, keys, 1, perKey)
	ExpectNumbers(t, messages, keys, perKey)
	require.NoError(t, blocked.Context().Err())
	blocked.Ack()
	Expect(t, messages, "behind it")
}

func (tr Transport) eachKeyKeepsItsOrderThroughNacks(t *testing.T, broker Broker) {
	const keys, perKey = 12, 10
	topic := testenv.Name()
	_, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 4})
	PublishNumbers(t, tr.Open(t, broker.URL), topic, keys, 1, perKey)
	reached := map[string]int{}
	for deliveries, handled := 1, 0; handled < keys*perKey; deliveries++ {
		msg := Next(t, messages)
		require.Equal(t, strconv.Itoa(reached[keyOf(msg)]+1), string(msg.Payload), "key %s", keyOf(msg))
		if deliveries%5 == 0 {
			msg.Nack()
			continue
		}
		reached[keyOf(msg)]++
		handled++
		msg.Ack()
	}
}

// leaveTwoKeysUnhandled publishes two messages for each of the keys "x" and "y", and returns the first of each without
// an ack. It then has later messages of other keys handled, whose acknowledgements must not cover those four.
func (tr Transport) leaveTwoKeysUnhandled(t *testing.T, url, topic string, messages <-chan *message.Message) []*message.Message {
	t.Helper()
	publisher := tr.Open(t, url)
	Publish(t, publisher, topic, "x", "1", "2")
	Publish(t, publisher, topic, "y", "1", "2")
	inHand := []*message.Message{Next(t, messages), Next(t, messages)}
	PublishNumbers(t, publisher, topic, 16, 1, 2)
	ExpectNumbers(t, messages, 16, 2)
	return inHand
}

// expectTheTwoKeys checks that what leaveTwoKeysUnhandled left comes in order. It lets the other keys' messages repeat.
func expectTheTwoKeys(t *testing.T, messages <-chan *message.Message) {
	t.Helper()
	got := map[string]string{}
	for len(got["x"]+got["y"]) < 4 {
		msg := Next(t, messages)
		got[keyOf(msg)] += string(msg.Payload)
		msg.Ack()
	}
	require.Equal(t, []string{"12", "12"}, []string{got["x"], got["y"]})
}

func awaitTakenBack(t *testing.T, inHand []*message.Message) {
	t.Helper()
	for _, msg := range inHand {
		testenv.WaitFor(t, "a message to be taken back", func() bool { return msg.Context().Err() != nil })
	}
}

func (tr Transport) theUnhandledComeAgainAfterClose(t *testing.T, broker Broker) {
	topic := testenv.Name()
	subscriber, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 4})
	inHand := tr.leaveTwoKeysUnhandled(t, broker.URL, topic, messages)
	require.NoError(t, subscriber.Close())
	for _, msg := range inHand {
		require.Error(t, msg.Context().Err())
	}
	require.Nil(t, <-messages)
	_, messages = tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 4})
	expectTheTwoKeys(t, messages)
}

func (tr Transport) theUnhandledComeAgainAfterACut(t *testing.T, broker Broker) {
	testenv.Slow(t)
	topic := testenv.Name()
	var network proxy.Network
	subscriber, err := broker.OpenThrough(network.NewClient().Dial, transports.SubscriberConfig{
		Consumer: "c" + topic, Concurrency: 4, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	require.NoError(t, err)
	defer subscriber.Close()
	require.NoError(t, subscriber.SubscribeInitialize(topic))
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	inHand := tr.leaveTwoKeysUnhandled(t, broker.URL, topic, messages)
	network.Set(proxy.Cut)
	awaitTakenBack(t, inHand)
	network.Set(proxy.Healthy)
	expectTheTwoKeys(t, messages)
}

// processesReplaceOneAnother closes each process while it has messages in hand and more read ahead. Each keeps some
// keys in hand from its start, so that it leaves holes among its acknowledgements. A number may be repeated, but not skipped.
func (tr Transport) processesReplaceOneAnother(t *testing.T, broker Broker) {
	const keys, perKey, perProcess = 40, 10, 50
	topic := testenv.Name()
	require.NoError(t, tr.OpenSubscriber(t, broker.URL, "c"+topic).SubscribeInitialize(topic))
	PublishNumbers(t, tr.Open(t, broker.URL), topic, keys, 1, perKey)
	reached, handled := map[string]int{}, 0
	handleUpTo := func(total int, messages <-chan *message.Message) {
		for handled < total {
			msg := Next(t, messages)
			n, err := strconv.Atoi(string(msg.Payload))
			require.NoError(t, err)
			require.LessOrEqual(t, n, reached[keyOf(msg)]+1, "key %s is out of order", keyOf(msg))
			if n > reached[keyOf(msg)] {
				reached[keyOf(msg)] = n
				handled++
			}
			msg.Ack()
		}
	}
	for _, concurrency := range []int{32, 0, 4, 32, 0, 4} {
		subscriber, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: concurrency})
		for range concurrency / 2 {
			Next(t, messages) // These stay in hand, so the messages that follow are acknowledged around them.
		}
		handleUpTo(handled+perProcess, messages)
		Next(t, messages)
		require.NoError(t, subscriber.Close())
	}
	_, messages := tr.SubscribeWith(t, broker.URL, topic, transports.SubscriberConfig{Concurrency: 32})
	handleUpTo(keys*perKey, messages)
}

func (tr Transport) aSettingOutOfRangeIsRefused(t *testing.T, broker Broker) {
	for _, concurrency := range []int{-1, transports.MaxConcurrency + 1} {
		_, err := tr.openSubscriber(broker.URL, transports.SubscriberConfig{Consumer: "c", Concurrency: concurrency})
		require.ErrorContains(t, err, "Concurrency")
	}
}
