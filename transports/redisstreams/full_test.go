package redisstreams_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func TestAConsumerStartsAndDrainsOnAFullServer(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start, "maxmemory-policy noeviction")
	client := connect(t, server)
	withoutScripts := "redis://" + addUser(t, redistest.Group{server}, toConsume, "~order*") + "@" + server.Address()
	withScripts := "redis://" + addUser(t, redistest.Group{server}, toConsume, "+eval ~order*") + "@" + server.Address()
	tt.PublishNumbers(t, underTest.Open(t, server.URL()), "order", 10, 1, 30)
	require.NoError(t, underTest.OpenSubscriber(t, server.URL(), "known").SubscribeInitialize("order"))
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.ErrorContains(t, client.Set(t.Context(), "any", "write", 0).Err(), "OOM")
	drain := func(t *testing.T, url, consumer string) {
		t.Helper()
		_, messages := underTest.SubscribeWith(t, url, "order", transports.SubscriberConfig{Consumer: consumer, Concurrency: 4})
		tt.ExpectNumbers(t, messages, 10, 30)
		testenv.WaitFor(t, "the acks", func() bool { return client.XPending(t.Context(), "order", consumer).Val().Count == 0 })
	}

	t.Run("a new consumer, which still takes the lease", func(t *testing.T) {
		drain(t, withScripts, "new")
		require.Positive(t, client.PTTL(t.Context(), "order:outbox-reader:new").Val())
	})
	t.Run("a new consumer that may not run scripts is told the cure", func(t *testing.T) {
		_, err := underTest.OpenSubscriber(t, withoutScripts, "refused").Subscribe(t.Context(), "order")
		require.ErrorContains(t, err, "Redis is full")
		require.ErrorContains(t, err, "+eval")
	})
	t.Run("a known consumer that may not run scripts, which takes the lease once there is room", func(t *testing.T) {
		drain(t, withoutScripts, "known")
		require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
		testenv.WaitFor(t, "the lease", func() bool { return client.PTTL(t.Context(), "order:outbox-reader:known").Val() > 0 })
	})
}
