package doctor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/sensitive"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/routing"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// examine returns the findings, one a line.
func examine(t *testing.T, databaseURL, brokerURL string, options doctor.Options) string {
	t.Helper()
	events, err := store.New(testenv.Pool(t, databaseURL), store.Config{})
	require.NoError(t, err)
	if brokerURL != "" {
		broker, err := brokers.Open(brokerURL)
		require.NoError(t, err)
		defer broker.Close()
		options.Broker = broker
	}
	var lines strings.Builder
	for _, found := range doctor.Examine(t.Context(), events, options) {
		require.Equal(t, found.Level == finding.OK, found.Cure == "", "%+v", found)
		fmt.Fprintf(&lines, "%s %s: %s => %s\n", found.Level, found.Check, found.Summary, found.Cure)
	}
	require.NotContains(t, lines.String(), servers.Password)
	return lines.String()
}

// pretendRelay stands in for a live relay with every shard.
func pretendRelay(db *testenv.Database, report string) {
	db.Exec(`WITH relay AS (INSERT INTO outbox_relays (token, name, expires_at, report)
	             VALUES (gen_random_uuid(), 'r', 'infinity', $1::text::json) RETURNING token)
	         INSERT INTO outbox_leases SELECT generate_series(0, 63), token FROM relay`, report)
}

func TestAHealthyOutboxPassesEveryCheck(t *testing.T) {
	db := testenv.NewDatabase(t)
	pretendRelay(db, "{}")
	db.Commit(testenv.Event("t", "k", "e"))
	found := examine(t, db.URL, redistest.Shared(t).URL(), doctor.Options{Validator: sensitive.Check})
	require.Regexp(t, `^(ok .*\n){14}$`, found)
}

func TestItFindsEachFaultOfTheDatabase(t *testing.T) {
	for want, sql := range map[string]string{
		"problem schema: .*outbox_holds has been dropped":            "DROP TABLE outbox_holds",
		"problem delivery: no relay is running":                      "DELETE FROM outbox_relays",
		"warning delivery: 2 of 64 shards":                           "DELETE FROM outbox_leases WHERE shard < 2",
		`problem delivery: relay "r" cannot publish: refused`:        `UPDATE outbox_relays SET report = '{"broker_error": "refused"}'`,
		`problem delivery: topic "t" is paused with 0 pending: full`: `UPDATE outbox_relays SET report = '{"paused": {"t": "full"}}'`,
		`1 dead letters .*: bad => .*retry --topic 'it'\\''s'`:       "UPDATE outbox_events SET dead_at = now(), last_error = 'bad'",
		`problem delivery: relay "r" cannot use the tables: denied`:  `UPDATE outbox_relays SET report = '{"database_error": "denied"}'`,
		"warning delivery: .*the oldest for 2h.*--weight": `UPDATE outbox_events SET created_at = now() - interval '2 hours';
			UPDATE outbox_relays SET report = '{"lags": {"other": {"80": 5}}}'`,
		"problem delivery: .*the oldest for 1h.*no topic is moving": "UPDATE outbox_events SET created_at = now() - interval '1 hour'",
		"warning delivery: .*1 keys waiting to retry: later": `UPDATE outbox_events SET last_error = 'later';
			INSERT INTO outbox_holds SELECT aggregate_id, topic, sequence, now() FROM outbox_events`,
		"problem settings: the sequence caches 20":              "ALTER SEQUENCE outbox_sequence CACHE 20",
		"problem settings: triggers are disabled: outbox_check": "ALTER TABLE outbox_events DISABLE TRIGGER outbox_check",
		"warning settings: synchronous_commit is off":           "ALTER DATABASE $name SET synchronous_commit = off",
		"warning encoding: client_encoding is LATIN1":           "ALTER DATABASE $name SET client_encoding = LATIN1",
		"warning notifications: the notify trigger is off":      "ALTER TABLE outbox_events DISABLE TRIGGER outbox_notify",
	} {
		db := testenv.NewDatabase(t)
		pretendRelay(db, "{}")
		db.Commit(testenv.Event("it's", "k", "e"))
		db.Exec(strings.ReplaceAll(sql, "$name", db.Name))
		first, _, _ := strings.Cut(examine(t, db.URL, "", doctor.Options{}), "\n")
		require.Regexp(t, want, first)
	}
}

func TestItFindsOldTransactionsAndTheBloatTheyCause(t *testing.T) {
	db := testenv.NewDatabase(t)
	writer, reader := db.Open(testenv.Event("t", "k", "e")), db.Begin()
	_, err := reader.Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	require.NoError(t, err)
	_, err = db.Open(testenv.Event("t", "k", "e")).Exec(t.Context(), "SET LOCAL outbox.notify = off; PREPARE TRANSACTION 'forgotten'")
	require.NoError(t, err)
	defer db.Exec("ROLLBACK PREPARED 'forgotten'")
	db.Exec("INSERT INTO outbox_holds SELECT n, 't', n, 'infinity' FROM generate_series(1, 210000) n; DELETE FROM outbox_holds")
	db.Exec("VACUUM outbox_holds")
	found := examine(t, db.URL, "", doctor.Options{OldAfter: time.Millisecond})
	require.Regexp(t, fmt.Sprintf(`written to the outbox.*pg_terminate_backend\(%d\)`, writer.Conn().PgConn().PID()), found)
	require.Regexp(t, fmt.Sprintf(`keeps vacuum.*pg_terminate_backend\(%d\)`, reader.Conn().PgConn().PID()), found)
	require.Regexp(t, `written to the outbox.*ROLLBACK PREPARED 'forgotten'`, found)
	require.Regexp(t, `warning bloat: outbox_holds has \d{6} dead rows`, found)
}

func TestItNamesMissingGrantsAndAPooler(t *testing.T) {
	db := testenv.NewDatabase(t)
	role, url := db.Role(store.DutyRelay)
	found := examine(t, url, "", doctor.Options{})
	require.Contains(t, found, "can be relay; as writer it lacks INSERT on outbox_events")
	require.Contains(t, found, "unchecked transactions")
	db.Exec("REVOKE SELECT ON outbox_sequence FROM " + role)
	require.Regexp(t, "problem grants: .*as relay it lacks SELECT on outbox_sequence", examine(t, url, "", doctor.Options{}))
	require.Regexp(t, "warning notifications: .*pooler", examine(t, testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name), "", doctor.Options{}))
}

func TestItSamplesForSensitiveData(t *testing.T) {
	db := testenv.NewDatabase(t)
	leak := outbox.Event{AggregateID: "k", Type: "paid", Payload: []byte(`{"card": "4111111111111111"}`)}
	db.Commit(leak, leak)
	db.Fill("t", "k", 1, 120)
	found := examine(t, db.URL, "", doctor.Options{Validator: sensitive.Check})
	require.Equal(t, 1, strings.Count(found, "a card number at $.card"), found)
	require.NotContains(t, found, "4111111")
	require.Contains(t, examine(t, db.URL, "", doctor.Options{Validator: sensitive.Check, SampleSize: 100}), "none in the latest 100 events")
}

func TestItChecksRedis(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("order", "k", "e"))
	server := testenv.Own(t, redistest.Start, "appendfsync everysec", "maxmemory 1gb", "maxmemory-policy allkeys-lru")
	client := server.Client()
	defer client.Close()
	require.NoError(t, client.Set(t.Context(), "shop.order", "x", 0).Err())
	look := func() string {
		return examine(t, db.URL, server.URL()+"?max_len=5", doctor.Options{TopicPrefix: "shop."})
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

func TestItChecksKafkaAndCreatesNoTopic(t *testing.T) {
	server := testenv.Own(t, kafkatest.Start)
	admin, err := server.Admin()
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.CreateTopic("risky", &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: map[string]*string{
		"cleanup.policy": new("compact"), "unclean.leader.election.enable": new("true"),
	}}, false))
	db := testenv.NewDatabase(t)
	var found string
	testenv.WaitFor(t, "the topic to be known", func() bool {
		found = examine(t, db.URL, server.URL(), doctor.Options{Topics: []string{"risky", "missing"}})
		return strings.Contains(found, "is compacted")
	})
	for _, want := range []string{"replication factor 1", "min.insync.replicas=1", "can elect a leader that lacks", `problem kafka: topic "missing"`} {
		require.Contains(t, found, want)
	}
	topics, err := admin.ListTopics()
	require.NoError(t, err)
	require.Len(t, topics, 1)
}

func TestItChecksRabbitMQ(t *testing.T) {
	db := testenv.NewDatabase(t)
	for range 2 { // The first look must not have declared it.
		found := examine(t, db.URL, rabbitmqtest.Shared(t).URL(), doctor.Options{Topics: []string{"missing", "amq.fanout"}})
		require.Contains(t, found, `problem rabbitmq: no queue can get topic "missing"`)
		require.Contains(t, found, "unchecked rabbitmq")
		require.NotContains(t, found, "amq.fanout")
	}
}

func TestItNamesAPolicyAndTheRolesThatItBlinds(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Role(store.DutyWriter)
	db.Exec("ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox_events USING (topic = current_user)")
	require.Contains(t, examine(t, db.URL, "", doctor.Options{}), "ok row security", "writers may be subject to a policy")

	role, url := db.Role(store.DutyRelay)
	cure := "ALTER ROLE " + role + " BYPASSRLS"
	require.Regexp(t, `problem row security: .*outbox_events \(tenant\).* => run `+cure, examine(t, url, "", doctor.Options{}))
	require.Regexp(t, `warning row security: .*\(tenant\).*`+cure, examine(t, db.URL, "", doctor.Options{}))
	db.Exec(cure)
	require.Contains(t, examine(t, url, "", doctor.Options{}), "ok row security")
}

func TestItNamesAStandbyAReadOnlyServerAndCommitsThatAFailoverCanUndo(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	db := testenv.DatabaseOn(t, pair.Primary)
	require.NoError(t, pair.StartStandby(t.Context()))
	onStandby := examine(t, pair.Other.URL(db.Name), "", doctor.Options{})
	require.Contains(t, onStandby, "problem primary: PostgreSQL at "+pair.Other.Address()+" is a standby")
	require.NotContains(t, onStandby, "pooler")

	db.WaitForCount(1, "pg_stat_replication")
	_, unprivileged := db.Role(store.DutyRelay)
	require.Contains(t, examine(t, unprivileged, "", doctor.Options{}), "warning primary: commits wait for none of the 1 standbys")
	require.NoError(t, pair.Primary.MakeReadOnly(t.Context()))
	require.Contains(t, examine(t, db.URL, "", doctor.Options{}), "problem primary: PostgreSQL at "+pair.Primary.Address()+" is read-only")
}

func TestItGivesEachEncodingItsOwnCure(t *testing.T) {
	db := testenv.Latin1Database(t)
	converting := examine(t, db.URL, "", doctor.Options{})
	require.Regexp(t, "warning encoding: the database's encoding is LATIN1.* => keep to the characters", converting)
	require.NotContains(t, converting, "client_encoding")
	require.Regexp(t, "warning encoding: client_encoding is LATIN1.* => .*add client_encoding=UTF8",
		examine(t, testenv.Postgres(t).URL(db.Name), "", doctor.Options{}))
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
	found := examine(t, db.URL, "", doctor.Options{Broker: router})
	require.Contains(t, found, `problem broker: broker "down"`)
	require.Contains(t, found, `broker "up": streams are trimmed`)
}
