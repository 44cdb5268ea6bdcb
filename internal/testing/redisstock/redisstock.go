// Package redisstock reads Redis Streams with Watermill's own subscriber. It is apart from package redistest so that
// tests which use Redis for something else do not link that subscriber.
package redisstock

import (
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/transports/redisstreams"
)

// Subscriber returns Watermill's own ("stock") Redis subscriber, and is a
// [stock.Opener]. The subscriber joins no consumer group.
func Subscriber(url string) (message.Subscriber, error) {
	options, _, err := redisstreams.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return redisstream.NewSubscriber(redisstream.SubscriberConfig{
		Client: redis.NewClient(options), FanOutOldestId: "0", DisableIndefiniteInitialBlock: true,
	}, nil)
}
