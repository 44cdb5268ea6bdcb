package wal_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
)

func logOf(t *testing.T, events *store.Store, config wal.Config) *wal.Store {
	t.Helper()
	log, err := wal.New(events, config)
	require.NoError(t, err)
	return log
}

func examine(t *testing.T, db *testenv.Database, log *wal.Store) string {
	t.Helper()
	var text strings.Builder
	for _, f := range doctor.Examine(t.Context(), db.Store, doctor.Options{WAL: log}) {
		text.WriteString(string(f.Level) + " " + f.Check + ": " + f.Summary + " -> " + f.Cure + "\n")
	}
	return text.String()
}

func TestAWrongWALLevelIsReportedWhileTheTableCarriesOn(t *testing.T) {
	t.Parallel()
	db, to := testenv.NewDatabase(t), &broker{}
	log := logOf(t, db.Store, wal.Config{})
	require.ErrorContains(t, log.Check(t.Context()), "wal_level is replica; run ALTER SYSTEM SET wal_level = logical")
	r := start(t, db, to, wal.Config{}, forwarder.Config{})
	db.Commit(event("t", "k", "sent"))
	db.WaitUntilDrained()
	testenv.WaitFor(t, "the status to give the reason", func() bool { return strings.Contains(r.status().OffWALBecause, "wal_level is replica") })
	require.Equal(t, "table", r.status().Source)
	require.Contains(t, r.Logged(), "ALTER SYSTEM")
	require.Regexp(t, `(?s)problem wal: wal_level is replica -> run ALTER SYSTEM.*warning delivery: relay .* reads the table`, examine(t, db, log))
}

func TestEachObstacleIsNamedWithItsCure(t *testing.T) {
	db, server := newDatabase(t, "max_replication_slots=1")
	role, url := db.Role(store.DutyRelay)
	events, err := store.New(testenv.Pool(t, url), store.Config{})
	require.NoError(t, err)
	log := logOf(t, events, wal.Config{})
	require.ErrorContains(t, log.Check(t.Context()), `run ALTER ROLE "`+role+`" REPLICATION`)
	require.NoError(t, logOf(t, events, wal.Config{URL: db.URL}).Check(t.Context()), "another role may do the streaming")
	db.Exec("ALTER ROLE " + role + " REPLICATION")
	require.NoError(t, log.Check(t.Context()))

	db.Exec("DROP PUBLICATION public_outbox_events")
	require.NoError(t, events.Migrate(t.Context()), "a role that may not create it can still call Migrate")
	require.ErrorContains(t, log.Check(t.Context()), "run `outbox migrate` as the table's owner")
	require.NoError(t, db.Store.Migrate(t.Context()))

	db.Exec("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')")
	require.ErrorContains(t, log.Check(t.Context()), "no replication slot is free")
	require.Regexp(t, `warning slots: nobody reads the slot forgotten.*pg_drop_replication_slot\('forgotten'\)`, examine(t, db, log))
	db.Exec("SELECT pg_drop_replication_slot('forgotten')")

	err = logOf(t, events, wal.Config{URL: server.URL("postgres")}).Check(t.Context())
	require.ErrorContains(t, err, `names the database "postgres"`)
	err = logOf(t, events, wal.Config{URL: strings.Replace(db.URL, servers.Password, "mistyped", 1)}).Check(t.Context())
	require.ErrorContains(t, err, "check the login")
	require.NotContains(t, err.Error(), "mistyped")

	limited := *db
	limited.Store = events
	r, _ := streaming(t, &limited)
	require.NoError(t, log.Check(t.Context()), "a standby may count on the slot that it would take over")
	require.Regexp(t, `(?s)ok notifications: events are read from the WAL.*ok slots.*ok wal`, examine(t, db, log))

	db.Exec("ALTER SYSTEM SET synchronous_standby_names = '*'")
	db.Exec("SELECT pg_reload_conf()")
	db.WaitForCount(0, "pg_replication_slots")
	require.ErrorContains(t, log.Check(t.Context()), "list the standbys by name")
	r.stop()
}

func TestBehindAPoolerTheLogNeedsAURLOfItsOwn(t *testing.T) {
	db, server := newDatabase(t)
	pooled := *db
	var err error
	pooled.Store, err = store.New(testenv.Pool(t, testenv.PgBouncer(t, server).URL(db.Name)), store.Config{})
	require.NoError(t, err)
	start(t, &pooled, &broker{}, wal.Config{URL: db.URL}, forwarder.Config{}).waitForLog()
}

func TestAURLToAnotherServerIsNoticed(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	other := testenv.Own(t, servers.StartPostgres, "wal_level=logical")
	testenv.EmptyDatabase(t, other).Exec("CREATE DATABASE " + db.Name)
	r := start(t, db, &broker{}, wal.Config{URL: other.URL(db.Name)}, forwarder.Config{})
	testenv.WaitFor(t, "the status to say so", func() bool { return strings.Contains(r.status().OffWALBecause, "leads to another") })
	db.Commit(event("t", "k", "sent"))
	db.WaitUntilDrained()
}

func TestAwkwardNamesStream(t *testing.T) {
	db, _ := newDatabase(t)
	const schema, publication = `It's "ours" $$; outbox_`, `a'b", c`
	events, err := store.New(db.Pool, store.Config{Schema: schema, TablePrefix: "box_"})
	require.NoError(t, err)
	require.NoError(t, events.Migrate(t.Context()))
	// A publication outlives its table, and must not stand in the next one's way.
	db.Exec("DROP SCHEMA " + pgx.Identifier{schema}.Sanitize() + " CASCADE")
	require.NoError(t, events.Migrate(t.Context()))
	made := testenv.Value[string](db, "SELECT pubname::text FROM pg_publication_tables WHERE schemaname = $1", schema)
	db.Exec("ALTER PUBLICATION " + made + " RENAME TO " + pgx.Identifier{publication}.Sanitize())
	db.Store = events
	r := start(t, db, &broker{}, wal.Config{}, forwarder.Config{})
	testenv.WaitFor(t, "an event to come from the log", func() bool {
		db.Commit(event("t", "k", "sent"))
		return r.fromLog.Load() > 0
	})
	require.NoError(t, events.SetDebezium(t.Context(), true))
	require.NoError(t, events.SetDebezium(t.Context(), false))
}

func TestBadSettingsAreRefused(t *testing.T) {
	events := testenv.NewDatabase(t).Store
	_, err := wal.New(events, wal.Config{MaxSlotLagBytes: 1024})
	require.ErrorContains(t, err, "MaxSlotLagBytes is 1024")
	_, err = wal.New(events, wal.Config{URL: "mysql://app:hunter2@host/db"})
	require.ErrorContains(t, err, "the URL for replication")
	require.NotContains(t, err.Error(), "hunter2")
	_, err = wal.New(nil, wal.Config{})
	require.Error(t, err)
}

func TestTheTableCarriesOnWhenTheSlotCannotBeWatched(t *testing.T) {
	db, _ := newDatabase(t)
	role, _ := db.Role(store.DutyRelay)
	db.Exec("ALTER ROLE " + role + " REPLICATION")
	r, to := streaming(t, through(t, db, func(config *pgxpool.Config) { config.ConnConfig.User = role }))
	db.Exec("REVOKE SELECT ON pg_replication_slots FROM PUBLIC")
	db.WaitForCount(0, "pg_replication_slots")
	db.Commit(event("t", "k", "sent"))
	db.WaitUntilDrained()
	require.Equal(t, []string{"sent"}, to.labels())
	require.Contains(t, r.Logged(), "permission denied")
	db.WaitForCount(1, "outbox_relays WHERE NOT streaming AND off_wal_because LIKE '%permission denied%'")
}
