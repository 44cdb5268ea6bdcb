package doctor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/sensitive"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

// examine returns the findings, one a line. The tests of the checks of brokers are in internal/testing/integration.
func examine(t *testing.T, databaseURL string, options doctor.Options) string {
	t.Helper()
	events, err := store.New(testenv.Pool(t, databaseURL), store.Config{})
	require.NoError(t, err)
	return testenv.Findings(t, doctor.Examine(t.Context(), events, options))
}

func TestItFindsEachFaultOfTheDatabase(t *testing.T) {
	server := testenv.DurablePostgres(t)
	for want, sql := range map[string]string{
		"problem schema: .*outbox_holds has been dropped": "DROP TABLE outbox_holds",
		"problem delivery: no relay is running":           "DELETE FROM outbox_relays",
		"warning delivery: .*no event waits.*only consumers": `DELETE FROM outbox_relays; DELETE FROM outbox_events;
			INSERT INTO outbox_subscriptions VALUES (gen_random_uuid(), now(), now() + interval '1 hour', NULL, 'c', 't', '{}')`,
		"warning delivery: 2 of 64 shards":                           "DELETE FROM outbox_leases WHERE shard < 2",
		`problem delivery: relay "r" cannot publish: refused`:        `UPDATE outbox_relays SET report = '{"broker_error": "refused"}'`,
		`problem delivery: topic "t" is paused with 0 pending: full`: `UPDATE outbox_relays SET report = '{"paused": {"t": "full"}}'`,
		`dead letters \(1\).*: bad => .*retry --topic 'it'\\''s'`:    "UPDATE outbox_events SET dead_at = now(), last_error = 'bad'",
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
		db := testenv.DatabaseOn(t, server)
		db.PretendRelay("{}")
		db.Commit(testenv.Event("it's", "k", "e"))
		db.Exec(strings.ReplaceAll(sql, "$name", db.Name))
		first, _, _ := strings.Cut(examine(t, db.URL, doctor.Options{}), "\n")
		require.Regexp(t, want, first)
	}
}

func TestItFindsOldTransactionsAndTheBloatTheyCause(t *testing.T) {
	testenv.Slow(t)
	db := testenv.NewDatabase(t)
	writer, reader := db.Open(testenv.Event("t", "k", "e")), db.Begin()
	_, err := reader.Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	require.NoError(t, err)
	_, err = db.Open(testenv.Event("t", "k", "e")).Exec(t.Context(), "SET LOCAL outbox.notify = off; PREPARE TRANSACTION 'forgotten'")
	require.NoError(t, err)
	defer db.Exec("ROLLBACK PREPARED 'forgotten'")
	db.Exec("INSERT INTO outbox_holds SELECT n, 't', n, 'infinity' FROM generate_series(1, 210000) n; DELETE FROM outbox_holds")
	db.Exec("VACUUM outbox_holds")
	found := examine(t, db.URL, doctor.Options{OldAfter: time.Millisecond})
	require.Regexp(t, fmt.Sprintf(`written to the outbox.*pg_terminate_backend\(%d\)`, writer.Conn().PgConn().PID()), found)
	require.Regexp(t, fmt.Sprintf(`keeps vacuum.*pg_terminate_backend\(%d\)`, reader.Conn().PgConn().PID()), found)
	require.Regexp(t, `written to the outbox.*ROLLBACK PREPARED 'forgotten'`, found)
	require.Regexp(t, `warning bloat: outbox_holds has \d{6} dead rows`, found)
}

func TestItNamesMissingGrantsAndAPooler(t *testing.T) {
	db := testenv.NewDatabase(t)
	role, url := db.Role(store.DutyRelay)
	found := examine(t, url, doctor.Options{})
	require.Contains(t, found, "can be relay; as writer it lacks INSERT on outbox_scheduled")
	require.Contains(t, found, "unchecked transactions")
	db.Exec("REVOKE SELECT ON outbox_sequence FROM " + role)
	require.Regexp(t, "problem grants: .*as relay it lacks SELECT on outbox_sequence", examine(t, url, doctor.Options{}))
	require.Regexp(t, "warning notifications: .*pooler", examine(t, testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name), doctor.Options{}))
}

func TestItSamplesForSensitiveData(t *testing.T) {
	db := testenv.NewDatabase(t)
	leak := outbox.Event{AggregateID: "k", Type: "paid", Payload: []byte(`{"card": "4111111111111111"}`)}
	db.Commit(leak, leak)
	db.Fill("t", "k", 1, 120)
	found := examine(t, db.URL, doctor.Options{Validator: sensitive.Check})
	require.Equal(t, 1, strings.Count(found, "a card number at $.card"), found)
	require.NotContains(t, found, "4111111")
	require.Contains(t, examine(t, db.URL, doctor.Options{Validator: sensitive.Check, SampleSize: 100}), "none in the latest 100 events")
}

func TestItNamesAPolicyAndTheRolesThatItBlinds(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Role(store.DutyWriter)
	db.Exec("ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox_events USING (topic = current_user)")
	require.Regexp(t, "warning row security: .*outbox_scheduled has none", examine(t, db.URL, doctor.Options{}))
	db.Exec("ALTER TABLE outbox_scheduled ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox_scheduled USING (topic = current_user)")
	require.Contains(t, examine(t, db.URL, doctor.Options{}), "ok row security", "writers may be subject to a policy")

	role, url := db.Role(store.DutyRelay)
	cure := "ALTER ROLE " + role + " BYPASSRLS"
	require.Regexp(t, `problem row security: .*outbox_events \(tenant\).* => run `+cure, examine(t, url, doctor.Options{}))
	require.Regexp(t, `warning row security: .*\(tenant\).*`+cure, examine(t, db.URL, doctor.Options{}))
	db.Exec(cure)
	require.Contains(t, examine(t, url, doctor.Options{}), "ok row security")
}

func TestItNamesAStandbyAReadOnlyServerAndCommitsThatAFailoverCanUndo(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	db := testenv.DatabaseOn(t, pair.Primary)
	require.NoError(t, pair.StartStandby(t.Context()))
	onStandby := examine(t, pair.Other.URL(db.Name), doctor.Options{})
	require.Contains(t, onStandby, "problem primary: PostgreSQL at "+pair.Other.Address()+" is a standby")
	require.NotContains(t, onStandby, "pooler")

	db.WaitForCount(1, "pg_stat_replication")
	_, unprivileged := db.Role(store.DutyRelay)
	require.Contains(t, examine(t, unprivileged, doctor.Options{}), "warning primary: commits wait for none of the 1 standbys")
	require.NoError(t, pair.Primary.MakeReadOnly(t.Context()))
	require.Contains(t, examine(t, db.URL, doctor.Options{}), "problem primary: PostgreSQL at "+pair.Primary.Address()+" is read-only")
}

func TestItGivesEachEncodingItsOwnCure(t *testing.T) {
	db := testenv.Latin1Database(t)
	converting := examine(t, db.URL, doctor.Options{})
	require.Regexp(t, "warning encoding: the database's encoding is LATIN1.* => keep to the characters", converting)
	require.NotContains(t, converting, "client_encoding")
	require.Regexp(t, "warning encoding: client_encoding is LATIN1.* => .*add client_encoding=UTF8",
		examine(t, testenv.Postgres(t).URL(db.Name), doctor.Options{}))
}
