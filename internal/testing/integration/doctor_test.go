package integration

import (
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/sensitive"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/routing"
)

// examine returns the doctor's findings on a database and a broker, one a line.
func examine(t *testing.T, db *testenv.Database, brokerURL string, options doctor.Options) string {
	t.Helper()
	broker, err := brokers.Open(brokerURL)
	require.NoError(t, err)
	defer broker.Close()
	options.Broker = broker
	return testenv.Findings(t, doctor.Examine(t.Context(), db.Store, options))
}

func TestAHealthyOutboxPassesEveryCheck(t *testing.T) {
	db := testenv.DatabaseOn(t, testenv.DurablePostgres(t))
	db.PretendRelay("{}")
	db.Commit(testenv.Event("t", "k", "e"))
	found := examine(t, db, redistest.Shared(t).URL(), doctor.Options{Validator: sensitive.Check})
	require.Regexp(t, `^(ok .*\n){15}$`, found)
}

func TestTheDoctorChecksRedis(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("order", "k", "e"))
	server := testenv.Own(t, redistest.Start, "appendfsync everysec", "maxmemory 1gb", "maxmemory-policy allkeys-lru")
	client := server.Client()
	defer client.Close()
	require.NoError(t, client.Set(t.Context(), "shop.order", "x", 0).Err())
	look := func() string {
		return examine(t, db, server.URL()+"?max_len=5", doctor.Options{TopicPrefix: "shop."})
	}
	found := look()
	for _, want := range []string{"appendfsync is everysec", "can evict whole streams", `"shop.order" holds a string`, "trimmed to 5"} {
		require.Contains(t, found, want)
	}
	require.NoError(t, client.ConfigSet(t.Context(), "appendonly", "no").Err())
	require.Contains(t, look(), "problem redis: appendonly is off")
	require.NoError(t, client.Do(t.Context(), "ACL", "SETUSER", "default", "-config").Err())
	require.Contains(t, look(), "unchecked redis")
	server.Kill()
	require.Regexp(t, "problem broker: .*connection refused", look())
}

func TestTheDoctorChecksKafkaAndCreatesNoTopic(t *testing.T) {
	server := testenv.Own(t, kafkatest.Start)
	admin, err := server.Admin()
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.CreateTopic("risky", &sarama.TopicDetail{
		NumPartitions: 1, ReplicationFactor: 1,
		ConfigEntries: map[string]*string{"cleanup.policy": new("compact"), "unclean.leader.election.enable": new("true")},
	}, false))
	db := testenv.NewDatabase(t)
	var found string
	testenv.WaitFor(t, "the topic to be known", func() bool {
		found = examine(t, db, server.URL(), doctor.Options{Topics: []string{"risky", "missing"}})
		return strings.Contains(found, "is compacted")
	})
	for _, want := range []string{
		"replication factor 1", "min.insync.replicas=1", "can elect a leader that lacks", `problem kafka: topic "missing"`,
	} {
		require.Contains(t, found, want)
	}
	topics, err := admin.ListTopics()
	require.NoError(t, err)
	require.Len(t, topics, 1)
}

func TestTheDoctorChecksRabbitMQ(t *testing.T) {
	db := testenv.NewDatabase(t)
	for range 2 { // The first look must not have declared it.
		found := examine(t, db, rabbitmqtest.Shared(t).URL(), doctor.Options{Topics: []string{"missing", "amq.fanout"}})
		require.Contains(t, found, `problem rabbitmq: no queue can get topic "missing"`)
		require.Contains(t, found, "unchecked rabbitmq")
		require.NotContains(t, found, "amq.fanout")
	}
}

func TestABrokerThatIsDownDoesNotHideTheOthersFaults(t *testing.T) {
	db, config := testenv.NewDatabase(t), routing.Config{Brokers: map[string]transports.Transport{}}
	for name, url := range map[string]string{"down": "redis://" + testenv.UnusedAddress(t), "up": redistest.Shared(t).URL() + "?max_len=9"} {
		broker, err := brokers.Open(url)
		require.NoError(t, err)
		defer broker.Close()
		config.Brokers[name], config.Routes = broker, append(config.Routes, routing.Route{Topic: name, To: []string{name}})
	}
	router, err := routing.New(config)
	require.NoError(t, err)
	found := testenv.Findings(t, doctor.Examine(t.Context(), db.Store, doctor.Options{Broker: router}))
	require.Contains(t, found, `problem broker: broker "down"`)
	require.Contains(t, found, `broker "up": streams are trimmed`)
}
