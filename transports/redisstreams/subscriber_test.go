package redisstreams_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func TestSubscribing(t *testing.T) {
	underTest.Subscribing(t, redistest.Shared(t).URL(), redistest.Shared(t).Process, nil)
}

func TestTheGroupIsMadeAgainWhenRedisRestartsEmpty(t *testing.T) {
	server := testenv.Own(t, redistest.Start, "appendonly no")
	publisher, client := underTest.Open(t, server.URL()), connect(t, server)
	_, messages := underTest.Subscribe(t, server.URL(), "c", "order")
	tt.Publish(t, publisher, "order", "k", "before")
	tt.Expect(t, messages, "before")
	testenv.WaitFor(t, "the ack", func() bool { return client.XPending(t.Context(), "order", "c").Val().Count == 0 })
	server.Kill()
	require.NoError(t, server.Start(t.Context()))
	tt.Publish(t, publisher, "order", "k", "after the restart")
	require.Equal(t, []string{"after the restart"}, payloads(t, client, "order"))
	tt.Expect(t, messages, "after the restart")

	require.NoError(t, client.Del(t.Context(), "order").Err())
	tt.Publish(t, publisher, "order", "k", "after a delete")
	tt.Expect(t, messages, "after a delete")
}

func TestWhatOtherReadersLeftPendingComesFirst(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	publisher, client := underTest.Open(t, server.URL()), connect(t, server)
	require.NoError(t, underTest.OpenSubscriber(t, server.URL(), "c").SubscribeInitialize(stream))
	take := func(member string, count int64) []redis.XMessage {
		streams, err := client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "c", Consumer: member, Streams: []string{stream, ">"}, Count: count, Block: -1}).Result()
		require.NoError(t, err)
		return streams[0].Messages
	}
	tt.Publish(t, publisher, stream, "k", "0", "trimmed", "1", "2")
	trimmed := take("a dead stock subscriber", 2)[1]
	take("outbox", 1)
	require.NoError(t, client.XDel(t.Context(), stream, trimmed.ID).Err())
	_, messages := underTest.Subscribe(t, server.URL(), "c", stream)
	tt.Expect(t, messages, "0", "1")
	inHand := tt.Next(t, messages)

	// A process that has lost its lease makes one last read.
	tt.Publish(t, publisher, stream, "k", "3", "trimmed", "4")
	require.NoError(t, client.XDel(t.Context(), stream, take("outbox", 2)[1].ID).Err())
	inHand.Ack()
	tt.Expect(t, messages, "3", "4")
	testenv.WaitFor(t, "nothing to be pending", func() bool { return client.XPending(t.Context(), stream, "c").Val().Count == 0 })
}

func TestAReaderThatLosesItsLeaseStopsAndACrashedOnesRunsOut(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	_, messages := underTest.Subscribe(t, server.URL(), "c", stream)
	tt.Publish(t, underTest.Open(t, server.URL()), stream, "k", "0", "1")
	inHand, client := tt.Next(t, messages), connect(t, server)
	key := stream + ":outbox-reader:c"
	require.NoError(t, client.SetArgs(t.Context(), key, "a process that then crashes", redis.SetArgs{KeepTTL: true}).Err())
	require.Positive(t, client.PTTL(t.Context(), key).Val())
	testenv.WaitFor(t, "the message to be taken back", func() bool { return inHand.Context().Err() != nil })
	tt.Expect(t, messages, "0", "1")
	require.NotEqual(t, "a process that then crashes", client.Get(t.Context(), key).Val())
}

func TestStrangersEntriesAreDelivered(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	client := connect(t, server)
	for _, fields := range [][]string{{"id", "42", "payload", "body"}, {"_watermill_message_uuid", "theirs", "metadata", "\xc1 not MessagePack"}} {
		require.NoError(t, client.XAdd(t.Context(), &redis.XAddArgs{Stream: stream, Values: fields}).Err())
	}
	_, messages := underTest.Subscribe(t, server.URL(), "c", stream)
	bare := tt.Next(t, messages)
	require.Equal(t, []string{"", "42", "body"}, []string{bare.UUID, bare.Metadata["id"], string(bare.Payload)})
	bare.Ack()
	require.Equal(t, "theirs", tt.Next(t, messages).UUID)

	require.NoError(t, client.Set(t.Context(), stream+"x", "text", 0).Err())
	_, err := underTest.OpenSubscriber(t, server.URL(), "c").Subscribe(t.Context(), stream+"x")
	require.ErrorContains(t, err, "is not a stream")
}
