package redisstreams_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestConcurrency(t *testing.T) {
	server := redistest.Shared(t)
	underTest.Concurrency(t, tt.Broker{
		URL: server.URL(), Process: server.Process,
		OpenThrough: func(dial tt.Dial, config transports.SubscriberConfig) (transports.Subscriber, error) {
			return redisstreams.Dialer(dial).OpenSubscriber(server.URL(), config)
		},
	})
}

func TestAGroupThatIsSetBackIsReadAgainInOrder(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	publisher, client := underTest.Open(t, server.URL()), connect(t, server)
	_, messages := underTest.SubscribeWith(t, server.URL(), stream, transports.SubscriberConfig{Consumer: "c", Concurrency: 4})
	tt.Publish(t, publisher, stream, "k", "handled", "in hand")
	tt.Expect(t, messages, "handled")
	tt.Next(t, messages)
	testenv.WaitFor(t, "the ack", func() bool { return client.XPending(t.Context(), stream, "c").Val().Count == 1 })
	require.NoError(t, client.XGroupSetID(t.Context(), stream, "c", "0").Err())
	tt.Expect(t, messages, "handled", "in hand")
}

func TestAReaderThatLosesItsLeaseTakesEverythingBack(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	client := connect(t, server)
	_, messages := underTest.SubscribeWith(t, server.URL(), stream, transports.SubscriberConfig{Consumer: "c", Concurrency: 2})
	tt.PublishNumbers(t, underTest.Open(t, server.URL()), stream, 3, 1, 2)
	first, second := tt.Next(t, messages), tt.Next(t, messages)
	require.NoError(t, client.Set(t.Context(), stream+":outbox-reader:c", "another process", 0).Err())
	testenv.WaitFor(t, "both to be taken back", func() bool { return first.Context().Err() != nil && second.Context().Err() != nil })
	require.NoError(t, client.Del(t.Context(), stream+":outbox-reader:c").Err())
	tt.ExpectNumbers(t, messages, 3, 2)
}

func TestAPoolOfTwoServesAnyConcurrencyAndCloseSendsTheLastAcks(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	client := redis.NewClient(&redis.Options{Addr: server.Address(), Password: servers.Password, PoolSize: 2})
	defer client.Close()
	subscriber, err := redisstreams.NewSubscriber(client, redisstreams.Config{}, transports.SubscriberConfig{Consumer: "c", Concurrency: 100})
	require.NoError(t, err)
	messages, err := subscriber.Subscribe(t.Context(), stream)
	require.NoError(t, err)
	tt.PublishNumbers(t, underTest.Open(t, server.URL()), stream, 100, 1, 10)
	tt.ExpectNumbers(t, messages, 100, 10)
	require.NoError(t, subscriber.Close())
	require.Zero(t, client.XPending(t.Context(), stream, "c").Val().Count)
}

func TestLargeEntriesAreReadAFewAtATime(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start, "appendonly no")
	client, megabyte := connect(t, server), strings.Repeat("x", 1<<20)
	for range 70 {
		values := []string{"aggregate_id", "k", "payload", megabyte}
		require.NoError(t, client.XAdd(t.Context(), &redis.XAddArgs{Stream: "large", Values: values}).Err())
	}
	subscriber, messages := underTest.SubscribeWith(t, server.URL(), "large", transports.SubscriberConfig{Consumer: "c", Concurrency: 4})
	taken := func() int64 { return client.XInfoGroups(t.Context(), "large").Val()[0].EntriesRead }
	const window, oneRead = 31, 3
	for handled := range int64(10) {
		msg := tt.Next(t, messages)
		testenv.WaitFor(t, "the window to fill", func() bool { return taken() > handled+window })
		require.LessOrEqual(t, taken(), handled+window+oneRead)
		msg.Ack()
	}
	require.NoError(t, subscriber.Close())
}
