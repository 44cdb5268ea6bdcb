package transporttest

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// OpenSubscriber opens a subscriber that is closed at the end of the test.
func (tr Transport) OpenSubscriber(t *testing.T, url, consumer string) transports.Subscriber {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	subscriber, err := tr.openSubscriber(url, transports.SubscriberConfig{Consumer: consumer, Logger: logger})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, subscriber.Close()) })
	return subscriber
}

// Subscribe opens a subscriber, creates the topic and subscribes to it.
func (tr Transport) Subscribe(t *testing.T, url, consumer, topic string) (transports.Subscriber, <-chan *message.Message) {
	t.Helper()
	subscriber := tr.OpenSubscriber(t, url, consumer)
	require.NoError(t, subscriber.SubscribeInitialize(topic))
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	return subscriber, messages
}

// Next waits for a message, and returns it without an ack or a nack. It fails the test if none comes.
func Next(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	select {
	case msg := <-messages:
		require.NotNil(t, msg, "the subscription ended")
		return msg
	case <-time.After(testenv.Patience):
		t.Fatal("no message arrived")
		return nil
	}
}

// Expect checks that the next messages have these payloads, in this order, and acknowledges them.
func Expect(t *testing.T, messages <-chan *message.Message, payloads ...string) {
	t.Helper()
	for _, want := range payloads {
		msg := Next(t, messages)
		require.Equal(t, want, string(msg.Payload))
		msg.Ack()
	}
}

// Publish sends payloads under one key, one at a time. It retries each until the broker takes it, since a new topic may
// refuse messages at first.
func Publish(t *testing.T, publisher transports.Publisher, topic, key string, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		refusal := ""
		testenv.WaitFor(t, "the broker to take a message", func() bool {
			err := Send(t, publisher, Message(topic, key, payload))[0]
			if err != nil && err.Error() != refusal {
				refusal = err.Error()
				t.Log(refusal)
			}
			return err == nil
		})
	}
}

// Subscribing checks what every subscriber must do. The server at url must be running, and is killed and restarted.
//
// checkStored may be nil. It is for a server that is slow to write a new subscription to disk, and returns nil once the
// topic's subscription would survive the kill.
func (tr Transport) Subscribing(t *testing.T, url string, server *servers.Process, checkStored func(topic string) error) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, string){
		"each consumer gets all, from before it ran": tr.eachConsumerGetsAll,
		"a tail takes nothing":                       tr.aTailTakesNothing,
		"mistakes are named":                         tr.mistakesAreNamed,
	} {
		t.Run(name, func(t *testing.T) { test(t, url) })
	}
	tr.Sharing(t, url)
	t.Run("rides out a restart of the broker", func(t *testing.T) {
		topic, publisher := testenv.Name(), tr.Open(t, url)
		_, messages := tr.Subscribe(t, url, "c"+topic, topic)
		Publish(t, publisher, topic, "k", "in hand", "behind it")
		inHand := Next(t, messages)
		testenv.WaitFor(t, "the subscription to be on disk", func() bool {
			return checkStored == nil || checkStored(topic) == nil
		})
		server.Kill()
		select {
		case <-inHand.Context().Done():
		case <-time.After(testenv.Patience):
			t.Fatal("the message was not taken back")
		}
		require.NoError(t, server.Start(t.Context()))
		Publish(t, publisher, topic, "k", "after")
		Expect(t, messages, "in hand", "behind it", "after")
	})
}

// Sharing is the part of [Transport.Subscribing] that holds even where a topic has only one consumer.
func (tr Transport) Sharing(t *testing.T, url string) {
	t.Helper()
	t.Run("order holds through nacks and restarts", func(t *testing.T) { tr.orderHoldsThroughNacksAndRestarts(t, url) })
	t.Run("processes share a consumer in order", func(t *testing.T) { tr.processesShareAConsumer(t, url) })
}

func (tr Transport) eachConsumerGetsAll(t *testing.T, url string) {
	topic := testenv.Name()
	sent := Message("", "주문 1", "\x00\xff").Message
	for _, consumer := range []string{"a", "b", "a"} {
		require.NoError(t, tr.OpenSubscriber(t, url, consumer+topic).SubscribeInitialize(topic))
	}
	publisher := tr.Open(t, url)
	Publish(t, publisher, topic, "주문 1", "first")
	require.NoError(t, publisher.Publish(topic, sent))
	for _, consumer := range []string{"a", "b"} {
		_, messages := tr.Subscribe(t, url, consumer+topic, topic)
		Expect(t, messages, "first")
		got := Next(t, messages)
		require.True(t, sent.Equals(got), "got %v", got)
	}
}

func (tr Transport) orderHoldsThroughNacksAndRestarts(t *testing.T, url string) {
	topic := testenv.Name()
	subscriber, messages := tr.Subscribe(t, url, "c"+topic, topic)
	Publish(t, tr.Open(t, url), topic, "k", "0", "1", "2", "3")
	Expect(t, messages, "0")
	for range 3 {
		msg := Next(t, messages)
		require.Equal(t, "1", string(msg.Payload))
		require.NotContains(t, msg.Metadata, "scribble")
		msg.Metadata.Set("scribble", "by the handler")
		msg.Nack()
	}
	Expect(t, messages, "1")
	for range 2 {
		inHand := Next(t, messages)
		require.Equal(t, "2", string(inHand.Payload))
		require.NoError(t, subscriber.Close())
		require.Error(t, inHand.Context().Err())
		require.Nil(t, <-messages)
		subscriber, messages = tr.Subscribe(t, url, "c"+topic, topic)
	}
	Expect(t, messages, "2", "3")
}

// processesShareAConsumer runs three subscribers under one consumer's name, and replaces one at a time while messages
// flow. Each key's payloads count up from 1. No number may be skipped, and no key may be with two handlers at once.
func (tr Transport) processesShareAConsumer(t *testing.T, url string) {
	const keys, perKey, replacements = 8, 40, 4
	topic, publisher := testenv.Name(), tr.Open(t, url)
	var mu sync.Mutex
	var handled int // Duplicates are not counted.
	var faults []string
	reached := map[string]int{}             // The highest number of each key that has been handled.
	inHand := map[string]*message.Message{} // The message of each key that a handler is at work on.
	start := func() (stop func()) {
		subscriber, messages := tr.Subscribe(t, url, "c"+topic, topic)
		go func() {
			for msg := range messages {
				key := msg.Metadata[outbox.HeaderAggregateID]
				n, _ := strconv.Atoi(string(msg.Payload))
				mu.Lock()
				if n > reached[key]+1 {
					faults = append(faults, "out of order: "+key+": "+string(msg.Payload))
				}
				// A handler may still be at work on a message that the broker has taken back, which ends the message's
				// context. That is no fault.
				if other := inHand[key]; other != nil && other.Context().Err() == nil && msg.Context().Err() == nil {
					faults = append(faults, "in two hands: "+key+": "+string(msg.Payload))
				}
				inHand[key] = msg
				mu.Unlock()
				time.Sleep(time.Millisecond) // This stands for the handler's work, during which no other may have this key.
				mu.Lock()
				if inHand[key] == msg {
					delete(inHand, key)
				}
				if n == reached[key]+1 {
					reached[key] = n
					handled++
				}
				mu.Unlock()
				msg.Ack()
			}
		}()
		return func() { require.NoError(t, subscriber.Close()) }
	}
	waitFor := func(total int) {
		testenv.WaitFor(t, "messages to be handled", func() bool {
			mu.Lock()
			defer mu.Unlock()
			require.Empty(t, faults)
			return handled >= total
		})
	}
	stops := []func(){start(), start(), start()}
	for round := range replacements {
		for n := round*perKey/replacements + 1; n <= (round+1)*perKey/replacements; n++ {
			for key := range keys {
				Publish(t, publisher, topic, strconv.Itoa(key), strconv.Itoa(n))
			}
		}
		waitFor(round*keys*perKey/replacements + keys)
		stops[round%3]()
		stops[round%3] = start()
	}
	waitFor(keys * perKey)
}

func (tr Transport) aTailTakesNothing(t *testing.T, url string) {
	topic, publisher := testenv.Name(), tr.Open(t, url)
	subscriber := tr.OpenSubscriber(t, url, "c"+topic)
	require.NoError(t, subscriber.SubscribeInitialize(topic))
	Publish(t, publisher, topic, "k", "old")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	tail, err := subscriber.Tail(ctx, topic, transports.TailOptions{})
	require.NoError(t, err)
	Publish(t, publisher, topic, "k", "new")
	Expect(t, tail, "new")
	stop()
	require.Nil(t, <-tail)

	tail, err = subscriber.Tail(t.Context(), topic, transports.TailOptions{FromStart: true})
	if strings.HasPrefix(url, "amqp") {
		require.ErrorContains(t, err, "keeps no past messages")
	} else {
		require.NoError(t, err)
		Expect(t, tail, "old", "new")
	}
	_, messages := tr.Subscribe(t, url, "c"+topic, topic)
	Expect(t, messages, "old", "new")
}

func (tr Transport) mistakesAreNamed(t *testing.T, url string) {
	for _, consumer := range []string{"", "a b", strings.Repeat("x", 101)} {
		_, err := tr.openSubscriber(url, transports.SubscriberConfig{Consumer: consumer})
		require.ErrorContains(t, err, "consumer's name")
	}
	subscriber := tr.OpenSubscriber(t, url, "c")
	_, err := subscriber.Subscribe(t.Context(), "")
	require.ErrorContains(t, err, "name")
	require.NoError(t, subscriber.Close())
	_, err = subscriber.Subscribe(t.Context(), testenv.Name())
	require.ErrorContains(t, err, "closed")

	scheme, _, _ := strings.Cut(url, "://")
	unreachable := scheme + "://user:" + servers.Password + "@" + testenv.UnusedAddress(t)
	_, err = tr.OpenSubscriber(t, unreachable, "c").Subscribe(t.Context(), "topic")
	require.ErrorIs(t, err, transports.ErrUnavailable)
	require.NotContains(t, err.Error(), servers.Password)
}
