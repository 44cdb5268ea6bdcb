package brokers_test

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"log/slog"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

// Watermill's test of reconnecting is left to the conformance suite, since it needs a shell command
// that restarts the broker. Its test of old messages is for subscribers without a consumer's name.
func TestWatermillsOwnSuite(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		// Its messages have no key, so only one partition keeps their order.
		"kafka":    func(t *testing.T) string { return testenv.Own(t, kafkatest.Start, "num.partitions=1").URL() },
		"rabbitmq": func(t *testing.T) string { return rabbitmqtest.Shared(t).URL() },
		"redis":    func(t *testing.T) string { return redistest.Shared(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			open := func(t *testing.T, consumer string) (message.Publisher, message.Subscriber) {
				publisher, err := brokers.Open(url)
				require.NoError(t, err)
				subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{
					Consumer: cmp.Or(consumer, fmt.Sprint(crc32.ChecksumIEEE([]byte(t.Name())))), Logger: slog.New(slog.DiscardHandler),
				})
				require.NoError(t, err)
				return publisher, subscriber
			}
			tests.TestPubSub(t, tests.Features{ConsumerGroups: true, GuaranteedOrder: true, Persistent: true, ForceShort: true},
				func(t *testing.T) (message.Publisher, message.Subscriber) { return open(t, "") }, open)
		})
	}
}

func TestMain(m *testing.M) {
	testenv.Main(m, testenv.DatabaseURL("ExampleOpenSubscriber"), redistest.URL("ExampleOpenSubscriber"))
}
