package conformance_test

import (
	"context"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var (
	seed    = flag.Uint64("seed", 0, "the seed of a failure to try again; by default a random one")
	brokers = flag.String("brokers", "kafka,rabbitmq-quorum,redis,bullmq,webhook", "the brokers that the suite runs on")
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T) func(target.Broker, error) target.Broker {
	return func(broker target.Broker, err error) target.Broker {
		t.Helper()
		require.NoError(t, err)
		return broker
	}
}

// onOwnDatabase returns the settings for a broker, with a database that may be killed or switched over.
func onOwnDatabase(t *testing.T, broker target.Broker, faults target.Faults) conformance.Config {
	t.Helper()
	database := testenv.Own(t, servers.StartPostgresPair, "wal_level=logical")
	faults.KillDatabase, faults.SwitchDatabase = database.Crash, database.SwitchOver
	return conformance.Config{DatabaseURL: database.URL("postgres"), Broker: broker, Faults: faults, Seed: *seed, Patience: testenv.Patience}
}

// rabbitMQ sends through the exchange that the URL's parameters name, if there are any.
func rabbitMQ(queueType, parameters string) func(*testing.T) conformance.Config {
	return func(t *testing.T) conformance.Config {
		server := testenv.Own(t, rabbitmqtest.Start)
		crash := func(ctx context.Context, topic string) (func(context.Context) error, error) {
			if queueType == "quorum" {
				if err := testenv.Retry(ctx, func() error { return server.CheckSaved(topic) }); err != nil {
					return nil, err
				}
			}
			return server.Crash(ctx, topic)
		}
		config := onOwnDatabase(t, must(t)(target.RabbitMQ(server.URL()+parameters, queueType)), target.Faults{KillBroker: crash})
		config.Parallel = 4 // Its scenarios mostly wait for the disk.
		return config
	}
}

// singleNodes start each built-in broker but SQS, whose SDK these tests must not link.
var singleNodes = map[string]func(*testing.T) conformance.Config{
	"kafka": func(t *testing.T) conformance.Config {
		server := testenv.Own(t, kafkatest.Start, "auto.create.topics.enable=false")
		return onOwnDatabase(t, must(t)(target.FromURL(server.URL())), target.Faults{KillBroker: server.Crash})
	},
	"rabbitmq-quorum":  rabbitMQ("quorum", ""),
	"rabbitmq-classic": rabbitMQ("classic", ""),
	"rabbitmq-topic":   rabbitMQ("quorum", "?exchange=amq.topic&routing_key={topic}.{event_type}"),
	"redis": func(t *testing.T) conformance.Config {
		server := testenv.Own(t, redistest.Start, "proto-max-bulk-len 1mb")
		return onOwnDatabase(t, must(t)(target.FromURL(server.URL())), target.Faults{KillBroker: server.Crash})
	},
	"bullmq": func(t *testing.T) conformance.Config {
		server := testenv.Own(t, redistest.Start, "proto-max-bulk-len 1mb")
		url := strings.Replace(server.URL(), "redis", "bullmq", 1)
		return onOwnDatabase(t, must(t)(target.FromURL(url)), target.Faults{KillBroker: server.Crash})
	},
	"webhook": func(t *testing.T) conformance.Config {
		broker, kill, err := target.Webhook("http://" + testenv.UnusedAddress(t))
		return onOwnDatabase(t, must(t)(broker, err), target.Faults{KillBroker: kill})
	},
}

func requireAllRun(t *testing.T, config conformance.Config) {
	t.Helper()
	for _, result := range conformance.Run(t, config) {
		if result.Scenario != "leader killed" {
			assert.NotEqual(t, conformance.NotRun, result.Status, "%s: %s", result.Scenario, result.Reason)
		}
	}
}

func TestSuite(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name := range strings.SplitSeq(*brokers, ",") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireAllRun(t, singleNodes[name](t))
		})
	}
}
