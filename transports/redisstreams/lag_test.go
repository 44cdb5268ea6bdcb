package redisstreams_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestLag(t *testing.T) {
	underTest.Lag(t, redistest.Shared(t).URL(), redistest.Shared(t).Process)
}

// version6 is a client whose XINFO GROUPS has no lag, as on Redis 6.2.
type version6 struct{ redis.UniversalClient }

func (c version6) XInfoGroups(ctx context.Context, key string) *redis.XInfoGroupsCmd {
	cmd := c.UniversalClient.XInfoGroups(ctx, key)
	for i := range cmd.Val() {
		cmd.Val()[i].Lag, cmd.Val()[i].EntriesRead = 0, 0
	}
	return cmd
}

func TestTheLagIsToldWhereRedisDoesNotKnowIt(t *testing.T) {
	client, stream := connect(t, redistest.Shared(t)), testenv.Name()
	expect := func(want, tolerance float64) {
		t.Helper()
		for _, client := range []redis.UniversalClient{client, version6{client}} {
			publisher, err := redisstreams.New(client, redisstreams.Config{})
			require.NoError(t, err)
			lag, err := publisher.Lag(t.Context(), "c", stream)
			require.NoError(t, err)
			require.InDelta(t, want, lag, tolerance, "%T", client)
		}
	}
	read := func(count int64, noAck bool) {
		args := &redis.XReadGroupArgs{Group: "c", Consumer: "outbox", Streams: []string{stream, ">"}, Count: count, NoAck: noAck}
		require.NoError(t, client.XReadGroup(t.Context(), args).Err())
	}
	expect(0, 0)
	require.Zero(t, client.Exists(t.Context(), stream).Val(), "asking creates nothing")
	_, err := client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for n := 1; n <= 3000; n++ {
			pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: stream, ID: fmt.Sprint(n, "-0"), Values: []string{"payload", "x"}})
		}
		return nil
	})
	require.NoError(t, err)
	expect(3000, 0)
	require.NoError(t, client.XGroupCreate(t.Context(), stream, "c", "0").Err())
	read(100, true)
	require.NoError(t, client.XDel(t.Context(), stream, "2900-0").Err())
	require.EqualValues(t, -1, client.XInfoGroups(t.Context(), stream).Val()[0].Lag)
	expect(2899, 5)
	read(2400, true)
	read(10, false)
	expect(499, 0)
	require.NoError(t, client.XTrimMaxLen(t.Context(), stream, 50).Err())
	expect(50+10, 0)
	read(50, true)
	expect(10, 0)
}

func TestAUserWhoMayNotAskForTheLagStillReads(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	as := func(rules string) string {
		return "redis://" + addUser(t, redistest.Group{server}, rules, "~"+stream+"*") + "@" + server.Address()
	}
	subscriber, messages := underTest.Subscribe(t, as(toConsume), "c", stream)
	tt.Publish(t, underTest.Open(t, server.URL()), stream, "k", "1", "2")
	inHand := tt.Next(t, messages)
	_, err := subscriber.(transports.LagReader).Lag(t.Context(), "c", stream)
	require.ErrorContains(t, err, "allow the user +xinfo")
	tt.AwaitLag(t, underTest.Open(t, as(toReadLag)).(transports.LagReader), "c", stream, 2)
	require.NoError(t, inHand.Context().Err())
	inHand.Ack()
	tt.Expect(t, messages, "2")
}
