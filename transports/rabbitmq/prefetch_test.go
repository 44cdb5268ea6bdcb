package rabbitmq_test

import (
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/rabbitmq"
)

// testTopic is a new topic on the shared server, whose consumers have queues of one type.
type testTopic struct {
	*testing.T
	url, name, queueType string
}

func newTopic(t *testing.T, queueType string) testTopic {
	t.Helper()
	return testTopic{T: t, url: rabbitmqtest.Shared(t).URL(), name: testenv.Name(), queueType: queueType}
}

func onEachQueueType(t *testing.T, test func(*testing.T, testTopic)) {
	t.Helper()
	for _, queueType := range []string{amqp.QueueTypeQuorum, amqp.QueueTypeClassic} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			test(t, newTopic(t, queueType))
		})
	}
}

func (topic testTopic) open(settings transports.SubscriberConfig) *rabbitmq.Subscriber {
	topic.Helper()
	config, err := rabbitmq.ParseURL(topic.url)
	require.NoError(topic, err)
	config.Queue.Arguments = amqp.Table{amqp.QueueTypeArg: topic.queueType}
	subscriber, err := rabbitmq.NewSubscriber(config, settings)
	require.NoError(topic, err)
	topic.Cleanup(func() { require.NoError(topic, subscriber.Close()) })
	return subscriber
}

func (topic testTopic) subscribe(consumer string, concurrency int) (*rabbitmq.Subscriber, <-chan *message.Message) {
	topic.Helper()
	subscriber := topic.open(transports.SubscriberConfig{Consumer: consumer, Concurrency: concurrency})
	messages, err := subscriber.Subscribe(topic.Context(), topic.name)
	require.NoError(topic, err)
	return subscriber, messages
}

// publish publishes the payloads with one key.
func (topic testTopic) publish(payloads ...string) {
	topic.Helper()
	tt.Publish(topic.T, underTest.Open(topic.T, topic.url), topic.name, "k", payloads...)
}

// awaitReady waits until the queue of the consumer "c" has this many messages that no process has prefetched.
func (topic testTopic) awaitReady(want int) {
	topic.Helper()
	channel := admin(topic.T)
	testenv.WaitFor(topic, fmt.Sprint(want, " ready messages"), func() bool {
		queue, err := channel.QueueDeclarePassive(topic.name+"_c", true, false, false, false, nil)
		return err == nil && queue.Messages == want
	})
}

// as returns the topic as seen by a new user, whose configure, write and read permissions are these patterns.
func (topic testTopic) as(configure, write, read string) testTopic {
	topic.Helper()
	server, user := rabbitmqtest.Shared(topic), testenv.Name()
	require.NoError(topic, server.Control(topic.Context(), "add_user", user, "secret"))
	require.NoError(topic, server.Control(topic.Context(), "set_permissions", user, configure, write, read))
	topic.url = "amqp://" + user + ":secret@" + server.Address()
	return topic
}

func numbered(count int) (payloads []string) {
	for i := range count {
		payloads = append(payloads, fmt.Sprint(i))
	}
	return payloads
}

func TestOrderHoldsWhenProcessesWithoutConcurrencyFollowOneThatReadAhead(t *testing.T) {
	t.Parallel()
	onEachQueueType(t, func(t *testing.T, topic testTopic) {
		wide, _ := topic.subscribe("c", 8)
		topic.publish(numbered(20)...)
		topic.awaitReady(0)
		require.NoError(t, wide.Close())
		for range 3 {
			successor, messages := topic.subscribe("c", 0)
			require.Equal(t, "0", string(tt.Next(t, messages).Payload))
			require.NoError(t, successor.Close())
		}
		_, messages := topic.subscribe("c", 0)
		tt.Expect(t, messages, numbered(20)...)
	})
}

func TestAProcessThatReadsAheadStandsByUntilTheNarrowOnesAreGone(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, amqp.QueueTypeQuorum)
	active, _ := topic.subscribe("c", 0)
	standby, fromStandby := topic.subscribe("c", 0)
	_, fromWide := topic.subscribe("c", 8)
	topic.publish(numbered(20)...)
	require.NoError(t, active.Close())
	select {
	case msg := <-fromStandby:
		require.Equal(t, "0", string(msg.Payload))
	case <-fromWide:
		t.Fatal("a process with a prefetch of 1 is left to follow one that reads ahead")
	}
	require.NoError(t, standby.Close())
	tt.Expect(t, fromWide, numbered(20)...)
}

func TestAConsumerPrefetchesOneMessageUnlessItsQueueIsMarked(t *testing.T) {
	t.Parallel()
	onEachQueueType(t, func(t *testing.T, topic testTopic) {
		requirePrefetch := func(want int) {
			subscriber, messages := topic.subscribe("c", 0)
			topic.publish(numbered(5)...)
			tt.Next(t, messages)
			topic.awaitReady(5 - want)
			require.NoError(t, subscriber.Close())
			_, err := admin(t).QueueDelete(topic.name+"_c", false, false, false)
			require.NoError(t, err)
		}
		topic.subscribe("other", 8)
		requirePrefetch(1)
		require.NoError(t, topic.open(transports.SubscriberConfig{Consumer: "c", Concurrency: 8}).SubscribeInitialize(topic.name))
		requirePrefetch(5)
		requirePrefetch(1) // The marker has gone with the queue.
	})
}

func TestAUserWhoMayNotMarkAQueueReadsAheadOnceAnAdministratorHas(t *testing.T) {
	t.Parallel()
	topic, settings := newTopic(t, amqp.QueueTypeQuorum), transports.SubscriberConfig{Consumer: "c", Concurrency: 8}
	require.NoError(t, topic.open(transports.SubscriberConfig{Consumer: "c"}).SubscribeInitialize(topic.name))
	limited := topic.as("^$", "^$", ".*")
	_, err := limited.open(settings).Subscribe(t.Context(), topic.name)
	require.ErrorContains(t, err, `_c.outbox-read-ahead" as a marker; give this user configure permission`)

	require.NoError(t, topic.open(settings).SubscribeInitialize(topic.name))
	_, messages := limited.subscribe("c", 8)
	topic.publish("read")
	tt.Expect(t, messages, "read")
}

func TestLagCountsReadyMessagesAndThoseThatTheSubscriberHolds(t *testing.T) {
	t.Parallel()
	onEachQueueType(t, func(t *testing.T, topic testTopic) {
		publisher, err := rabbitmq.Open(topic.url)
		require.NoError(t, err)
		defer publisher.Close()
		awaitLag := func(reader transports.LagReader, consumer string, want int64) {
			testenv.WaitFor(t, fmt.Sprint("a lag of ", want), func() bool {
				lag, err := reader.Lag(t.Context(), consumer, topic.name)
				return err == nil && lag == want
			})
		}
		_, err = publisher.Lag(t.Context(), "c", topic.name)
		require.ErrorContains(t, err, "there is no queue")

		wide, messages := topic.subscribe("c", 8)
		narrow, _ := topic.subscribe("narrow", 0)
		topic.publish(numbered(5)...)
		tt.Expect(t, messages, "0", "1")
		awaitLag(wide, "c", 3)
		awaitLag(narrow, "narrow", 5)
		awaitLag(wide, "narrow", 4)
		require.NoError(t, wide.Close())
		awaitLag(publisher, "c", 3)
		_, err = wide.Lag(t.Context(), "c", topic.name)
		require.ErrorContains(t, err, "closed")
	})
}
