//go:build soak

package conformance_test

import (
	"context"
	"flag"
	"net"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

var (
	events    = flag.Int("events", 1_000_000, "how many events Kafka, RabbitMQ and Redis get; others get a fifth, and a cluster a twentieth")
	onWAL     = flag.Bool("wal", false, "have the relays read the WAL")
	atEffects = flag.Bool("effects", false, "judge at the effects of concurrent consumers")
	faults    = flag.Int("faults", 100, "how many faults each single node gets")
)

func requireAllStruck(t *testing.T, result conformance.Result, except string) {
	t.Helper()
	require.Equal(t, conformance.Passed, result.Status)
	for name, times := range result.Struck {
		require.Equal(t, name != except, times > 0, name)
	}
}

// The brokers take turns, since on a small machine they would starve one another.
func TestSoak(t *testing.T) {
	for name, start := range singleNodes {
		// BullMQ and webhooks have consumers of their own, and keep all events in memory. RabbitMQ's variants share its consumer.
		isMain := name == "kafka" || name == "rabbitmq-quorum" || name == "redis"
		if !isMain && *atEffects {
			continue
		}
		t.Run(name, func(t *testing.T) {
			config := start(t)
			config.WAL, config.SoakAtEffects = *onWAL, *atEffects
			if config.Events = *events; strings.HasPrefix(name, "rabbitmq") && !*atEffects {
				config.Topics = 32 // A queue gives one message per round trip.
			}
			if !isMain {
				config.Events /= 5
			}
			requireAllStruck(t, conformance.Soak(t, config, *faults), "leader killed")
		})
	}
}

func kafkaCluster(t *testing.T) (target.Broker, target.Kill) {
	cluster := testenv.Own(t, kafkatest.StartCluster, "auto.create.topics.enable=false")
	return must(t)(target.FromURL(cluster.URL())), cluster.CrashLeader
}

func rabbitMQCluster(t *testing.T) (target.Broker, target.Kill) {
	cluster := testenv.Own(t, rabbitmqtest.StartCluster)
	broker := must(t)(target.FromURL(cluster[0].URL()))
	balanced := func(dial target.Dial) target.Dial {
		return func(ctx context.Context, _, _ string) (net.Conn, error) { return cluster.Balance(ctx, dial) }
	}
	open, openSubscriber := broker.Open, broker.OpenSubscriber
	broker.Open = func(dial target.Dial) (transports.Transport, error) { return open(balanced(dial)) }
	broker.OpenSubscriber = func(dial target.Dial, topic string) (message.Subscriber, error) {
		return openSubscriber(balanced(dial), topic)
	}
	broker.OpenConcurrentSubscriber = nil // It would not be balanced over the nodes.
	return broker, func(ctx context.Context, topic string) (func(context.Context) error, error) {
		var leader *rabbitmqtest.Server
		err := testenv.Retry(ctx, func() (err error) {
			if leader, err = cluster.Leader(ctx, topic); err != nil {
				return err
			}
			return leader.CheckSaved(topic)
		})
		if err != nil {
			return nil, err
		}
		return leader.Crash(ctx, topic)
	}
}

// Each of the mix's rounds kills the leader once, among the other faults.
func TestClusters(t *testing.T) {
	const threeRounds = 3 * 15
	for name, start := range map[string]func(*testing.T) (target.Broker, target.Kill){"kafka": kafkaCluster, "rabbitmq": rabbitMQCluster} {
		t.Run(name, func(t *testing.T) {
			broker, killLeader := start(t)
			config := onOwnDatabase(t, broker, target.Faults{KillLeader: killLeader})
			config.Events = *events / 20
			requireAllStruck(t, conformance.Soak(t, config, threeRounds), "broker killed")
		})
	}
}
