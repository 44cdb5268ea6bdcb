package redisstreams

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/transports"
)

// Tail implements [transports.Subscriber]. It joins no group and writes nothing.
func (s *Subscriber) Tail(
	ctx context.Context, topic string, options transports.TailOptions,
) (<-chan *message.Message, error) {
	last := "0" // The tail reads the entries after this id.
	err := s.deployment.Use(ctx, func(client redis.UniversalClient) error {
		newest, err := withTimeout(ctx, func(ctx context.Context) ([]redis.XMessage, error) {
			return client.XRevRangeN(ctx, topic, "+", "-", 1).Result()
		})
		if len(newest) > 0 && !options.FromStart {
			last = newest[0].ID
		}
		return err
	})
	if err != nil {
		return nil, readError(topic, err)
	}
	return s.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		s.keepRunning(ctx, topic, func(client redis.UniversalClient, markHealthy func()) error {
			entries, err := entriesOf(withTimeout(ctx, func(ctx context.Context) ([]redis.XStream, error) {
				next := &redis.XReadArgs{Streams: []string{topic, last}, Count: readCount, Block: readBlock}
				return client.XRead(ctx, next).Result()
			}))
			if err != nil {
				return err
			}
			markHealthy()
			for _, entry := range entries {
				delivery.SendUntilAcked(ctx, out, s.unmarshal(entry))
				last = entry.ID
			}
			return nil
		})
	})
}
