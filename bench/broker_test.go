package bench

import (
	"context"
	"fmt"
	"testing"

	"github.com/outbox/outbox/transports"
)

// broker is a private server, used through its plain client.
type broker interface {
	URL() string
	// open makes a ledger's topics, which last as long as the test.
	open(tb testing.TB, l *ledger) topics
}

type topics interface {
	// stored counts the messages that were ever published. Unless a consumer is running, it is exact.
	stored() int
	// consume notes messages in the ledger, from the first, until ctx ends.
	consume(ctx context.Context) error
	// pipeline encodes messages, and returns a function that sends them as fast as the client can.
	pipeline(messages []transports.Message) (send func())
}

type brokerKind struct {
	name  string
	start func(testing.TB) broker
}

var (
	redisInMemory = brokerKind{"redis", func(tb testing.TB) broker { return startRedis(tb, "appendonly no") }}
	redisSynced   = brokerKind{"redis-synced", func(tb testing.TB) broker { return startRedis(tb) }}
	rabbitQuorum  = brokerKind{"rabbitmq", startRabbitMQ}
	kafkaAllAcks  = brokerKind{"kafka", startKafka}

	threeBrokers = []brokerKind{redisInMemory, rabbitQuorum, kafkaAllAcks}
)

// onEach runs a benchmark on each kind of broker, with only that one running.
func onEach(b *testing.B, kinds []brokerKind, run func(*testing.B, stage)) {
	for _, kind := range kinds {
		b.Run(kind.name, func(b *testing.B) { run(b, newStage(b, kind)) })
	}
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // It was told to stop.
	}
	return fmt.Errorf("consume: %w", err)
}
