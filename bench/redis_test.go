package bench

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

type redisBroker struct{ *redistest.Server }

func startRedis(tb testing.TB, settings ...string) broker {
	// A rewrite of the log would fall on whoever happened to be running.
	return redisBroker{testenv.Own(tb, redistest.Start, append(settings, "auto-aof-rewrite-percentage 0")...)}
}

type streams struct {
	*ledger
	tb     testing.TB
	client *redis.Client
}

func (r redisBroker) open(tb testing.TB, l *ledger) topics {
	s := streams{l, tb, redis.NewClient(&redis.Options{Addr: r.Address(), Password: servers.Password, ReadTimeout: testenv.Patience})}
	for _, topic := range l.topicNames {
		require.NoError(tb, s.client.XGroupCreateMkStream(tb.Context(), topic, "unused", "0").Err())
	}
	tb.Cleanup(func() {
		require.NoError(tb, errors.Join(s.client.Del(context.Background(), l.topicNames...).Err(), s.client.Close()))
	})
	return s
}

func (s streams) stored() int {
	const sum = `local n = 0
		for _, key in ipairs(KEYS) do
			local info = redis.call('XINFO', 'STREAM', key, 'FULL', 'COUNT', 1)
			for i = 1, #info, 2 do if info[i] == 'entries-added' then n = n + info[i + 1] end end
		end
		return n`
	count, err := s.client.Eval(s.tb.Context(), sum, s.topicNames).Int()
	require.NoError(s.tb, err)
	return count
}

func (s streams) consume(ctx context.Context) error {
	after := slices.Repeat([]string{"0"}, s.topics)
	for untrimmed := 0; ; {
		read, err := s.client.XRead(ctx, &redis.XReadArgs{
			Streams: slices.Concat(s.topicNames, after), Count: int64(1 + min(999, 8<<20/s.payloadBytes)), Block: time.Second,
		}).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return unlessEnded(ctx, err)
		}
		for _, stream := range read {
			topic := slices.Index(s.topicNames, stream.Stream)
			for _, entry := range stream.Messages {
				msg, err := redisstream.DefaultMarshallerUnmarshaller{}.Unmarshal(entry.Values)
				if err != nil {
					return err
				}
				s.delivered(topic, msg.UUID, msg.Metadata.Get, msg.Payload)
				after[topic] = entry.ID
			}
			// Or a long run would fill the machine's memory.
			if untrimmed += len(stream.Messages); untrimmed >= 1000 {
				untrimmed = 0
				if err := s.client.XTrimMinID(ctx, stream.Stream, after[topic]).Err(); err != nil {
					return unlessEnded(ctx, err)
				}
			}
		}
	}
}

// pipeline has two connections, so that one writes while the server works for the other.
func (s streams) pipeline(messages []transports.Message) func() {
	var commands [2][]*redis.XAddArgs
	for _, m := range messages {
		fields, err := redisstream.DefaultMarshallerUnmarshaller{}.Marshal(m.Topic, m.Message)
		require.NoError(s.tb, err)
		values := []any{outbox.HeaderEventType, eventType, outbox.HeaderAggregateID, m.Key}
		for name, value := range fields {
			values = append(values, name, value)
		}
		half := m.Key[len(m.Key)-1] % 2
		commands[half] = append(commands[half], &redis.XAddArgs{Stream: m.Topic, Values: values})
	}
	// A server that syncs does so for each piece that it reads, unless the pieces are a transaction.
	begin := s.client.Pipeline
	if s.client.ConfigGet(s.tb.Context(), "appendonly").Val()["appendonly"] == "yes" {
		begin = s.client.TxPipeline
	}
	return func() {
		group, ctx := errgroup.WithContext(s.tb.Context())
		for _, half := range commands {
			group.Go(func() error {
				for chunk := range slices.Chunk(half, 1000) {
					pipeline := begin()
					for _, command := range chunk {
						pipeline.XAdd(ctx, command)
					}
					if _, err := pipeline.Exec(ctx); err != nil {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(s.tb, group.Wait())
	}
}
