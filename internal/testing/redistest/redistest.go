// Package redistest runs private Redis and Valkey servers, Clusters and Sentinels.
// It is apart from packages servers and testenv so that only the tests that use Redis link its client.
package redistest

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports/redisstreams"
)

var shared = testenv.Share(Start, "proto-max-bulk-len 1mb")

// Shared returns the server that the binary's tests share. A test that reconfigures its server uses [testenv.Own].
func Shared(tb testing.TB) *Server {
	tb.Helper()
	return shared.For(tb)
}

// URL has [testenv.Main] set REDIS_URL to the shared server, for the Example function that the argument names.
func URL(example string) testenv.Variable { return testenv.BrokerURL(example, "REDIS_URL", shared) }

// go-redis would log each failed dial, and these tests kill servers on purpose.
func init() { logging.Disable() }

// StockSubscriber returns Watermill's own ("stock") Redis subscriber, and is a
// [stock.Opener]. The subscriber joins no consumer group.
func StockSubscriber(url string) (message.Subscriber, error) {
	options, _, err := redisstreams.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return redisstream.NewSubscriber(redisstream.SubscriberConfig{
		Client: redis.NewClient(options), FanOutOldestId: "0", DisableIndefiniteInitialBlock: true,
	}, nil)
}
