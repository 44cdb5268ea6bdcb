package redisstreams_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

const trimming = "?trim=acknowledged"

// read has a group take some entries, and returns their ids.
func read(t *testing.T, client redis.Cmdable, stream, group string, count int64) (ids []string) {
	t.Helper()
	found, err := client.XReadGroup(t.Context(), &redis.XReadGroupArgs{
		Group: group, Consumer: "c", Streams: []string{stream, ">"}, Count: count,
	}).Result()
	require.NoError(t, err)
	for _, entry := range found[0].Messages {
		ids = append(ids, entry.ID)
	}
	return ids
}

func TestOnlyWhatEveryGroupHasAcknowledgedIsTrimmed(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]testenv.Starter[*redistest.Server]{"Redis": redistest.Start, "Valkey": redistest.StartValkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.Own(t, start)
			client, ctx := connect(t, server), t.Context()
			login := addUser(t, redistest.Group{server}, toPublish, toTrim, "~*")
			publisher := underTest.Open(t, "redis://"+login+"@"+server.Address()+trimming)
			all := strings.Fields("0 1 2 3 4 5 6 7 8 9 10 11")
			awaitFrom := func(first int) {
				t.Helper()
				testenv.WaitFor(t, "trimming", func() bool { return client.XLen(ctx, "s").Val() <= int64(len(all)-first) })
				require.Equal(t, all[first:], payloads(t, client, "s"))
			}
			// The entries get the ids 9000000000000-1 to -12, whose order as text is not their order as numbers.
			require.NoError(t, client.Do(ctx, "XADD", "s", "MAXLEN", 0, "9000000000000-0", "payload", "").Err())
			require.NoError(t, client.XGroupCreate(ctx, "s", "fast", "0").Err())
			require.NoError(t, client.XGroupCreate(ctx, "s", "slow", "0").Err())
			tt.Publish(t, publisher, "unread", "k", all...)
			tt.Publish(t, publisher, "s", "k", all...)

			client.XAck(ctx, "s", "fast", read(t, client, "s", "fast", 11)...)
			inHand := read(t, client, "s", "slow", 6)
			client.XAck(ctx, "s", "slow", slices.Delete(slices.Clone(inHand), 2, 3)...)
			awaitFrom(2)
			client.XAck(ctx, "s", "slow", inHand[2])
			awaitFrom(6)
			client.XGroupDestroy(ctx, "s", "slow")
			awaitFrom(11)
			require.Equal(t, all, payloads(t, client, "unread"), "a stream with no group keeps everything")
		})
	}
}

func TestTrimmingFreesAFullServerOnceItsConsumerHasCaughtUp(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start, "maxmemory 8mb")
	publisher, payload := underTest.Open(t, server.URL()+trimming), strings.Repeat("x", 100_000)
	send := func() error { return tt.Send(t, publisher, tt.Message("s", "k", payload))[0] }
	stored := 0
	for ; send() == nil; stored++ {
		require.Less(t, stored, 1000)
	}
	_, messages := underTest.Subscribe(t, server.URL(), "c", "s")
	tt.Expect(t, messages, slices.Repeat([]string{payload}, stored)...)
	client := connect(t, server)
	testenv.WaitFor(t, "room", func() bool { return client.XLen(t.Context(), "s").Val() == 0 })
	lag, err := transports.Lag(t.Context(), publisher, "c", "s")
	require.NoError(t, errors.Join(err, send()))
	require.Zero(t, lag)
	tt.Expect(t, messages, payload)
}

func TestTheDoctorSaysWhyAStreamIsLong(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start)
	client, ctx := connect(t, server), t.Context()
	says := func(parameters string) string {
		return fmt.Sprint(transports.Diagnose(ctx, underTest.Open(t, server.URL()+parameters), []string{"s", "missing"}))
	}
	fill := func(from, to int) {
		const script = "for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do redis.call('XADD', 's', i .. '-0', 'a', 'b') end return 1"
		require.NoError(t, client.Eval(ctx, script, nil, from, to).Err())
	}
	fill(1, 99_999)
	require.NotContains(t, says(""), "entries")
	fill(100_000, 100_000)
	require.Contains(t, says(""), `stream "s" has 100000 entries, and only grows`)
	require.Contains(t, says(trimming), "no consumer group")
	for _, group := range []string{"billing", "forgotten", "shipping"} {
		require.NoError(t, client.XGroupCreate(ctx, "s", group, "$").Err())
	}
	require.Contains(t, says(trimming), "not trimmed yet")
	require.NoError(t, client.XGroupSetID(ctx, "s", "forgotten", "0").Err())
	require.Contains(t, says(trimming), `the group "forgotten" holds back`)
	client.XAck(ctx, "s", "forgotten", read(t, client, "s", "forgotten", 10)[:5]...)
	require.Contains(t, says(trimming), `the group "forgotten" holds back`)

	_, err := redisstreams.Open(server.URL() + "?trim=true")
	require.ErrorContains(t, err, "trim=acknowledged")
}
