package store_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

func newStore(t *testing.T, url string, config store.Config) *store.Store {
	t.Helper()
	events, err := store.New(testenv.Pool(t, url), config)
	require.NoError(t, err)
	return events
}

func TestEveryReplicaCanMigrateAtOnce(t *testing.T) {
	server := testenv.Postgres(t)
	pooler := testenv.PgBouncer(t, server)
	for name, url := range map[string]func(string) string{"direct": server.URL, "pooled": pooler.URL} {
		t.Run(name, func(t *testing.T) {
			db := testenv.EmptyDatabase(t, server)
			db.Exec("ALTER DATABASE " + db.Name + " SET default_transaction_isolation = serializable")
			var replicas errgroup.Group
			for i := range 12 {
				events := newStore(t, url(db.Name), store.Config{Schema: "fresh", TablePrefix: []string{"a_", "b_"}[i%2]})
				replicas.Go(func() error { return events.Migrate(t.Context()) })
			}
			require.NoError(t, replicas.Wait())
			require.Equal(t, 1, db.Count("fresh.a_schema, fresh.b_schema"))
		})
	}
}

func TestMigrateNeedsNoDDLRightsWhenThereIsNothingToDo(t *testing.T) {
	db := testenv.NewDatabase(t)
	role := testenv.Name()
	db.Exec("CREATE ROLE " + role + " LOGIN PASSWORD '" + servers.Password + "'; GRANT SELECT ON outbox_schema TO " + role)
	require.NoError(t, newStore(t, strings.Replace(db.URL, "//postgres:", "//"+role+":", 1), store.Config{}).Migrate(t.Context()))
}

func TestPrintedSQLGivesASchemaThatTheStoreAccepts(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	config := store.Config{Schema: "billing", TablePrefix: "pay_"}
	script, err := store.MigrationSQL(config, 0)
	require.NoError(t, err)
	db.Exec(script)
	require.NoError(t, newStore(t, db.URL, config).CheckSchema(t.Context()))

	script, err = store.MigrationSQL(config, store.SchemaVersion)
	require.NoError(t, err)
	require.Empty(t, script)
	_, err = store.MigrationSQL(config, store.SchemaVersion+1)
	require.ErrorContains(t, err, "no schema version")
}

func TestAnySchemaNameStaysAName(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	for _, schema := range []string{`a"; DROP TABLE x; --`, `it's $$ $1 %I \`, "주문.Outbox_", "public.outbox_"} {
		events := newStore(t, db.URL, store.Config{Schema: schema, LockKeys: true})
		require.NoError(t, events.Migrate(t.Context()), schema)
		require.NoError(t, events.CheckSchema(t.Context()), schema)
		tx := db.Begin()
		require.NoError(t, events.Enqueue(t.Context(), tx, testenv.Event("t", "k", "e")), schema)
		require.NoError(t, tx.Commit(t.Context()))
		require.Len(t, scanAll(t, join(t, events)).Records, 1, schema)
		db.Exec("TRUNCATE " + pgx.Identifier{schema, "outbox_events"}.Sanitize())
	}
}

func TestTheSearchPathDecidesByDefault(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec("CREATE SCHEMA tenant")
	require.NoError(t, newStore(t, db.URL+"&search_path=tenant", store.Config{}).Migrate(t.Context()))
	require.Zero(t, db.Count("tenant.outbox_events"))
}

func TestSchemaProblemsAreNamed(t *testing.T) {
	for _, c := range []struct {
		name, sql string
		migrated  bool
		want      error
		text      string
	}{
		{"too new", "CREATE OR REPLACE VIEW outbox_schema AS SELECT 99 AS outbox_version, 98 AS compatible_from; DROP VIEW outbox_log", true, outbox.ErrSchemaTooNew, "upgrade this program"},
		{"foreign events", "CREATE TABLE outbox_events (id uuid, payload jsonb)", false, outbox.ErrSchemaConflict, "outbox_events was not made by"},
		{"foreign log", "CREATE TABLE outbox_log (line text)", false, outbox.ErrSchemaConflict, "outbox_log was not made by"},
		{"foreign versions", "CREATE TABLE outbox_schema (version int)", false, outbox.ErrSchemaConflict, "another table prefix"},
		{"replaced", "DROP TABLE outbox_events CASCADE; CREATE TABLE outbox_events (id int)", true, outbox.ErrSchemaConflict, "outbox_events"},
		{"dropped", "DROP TABLE outbox_holds", true, outbox.ErrSchemaMissing, "outbox_holds has been dropped"},
	} {
		t.Run(c.name, func(t *testing.T) {
			db := testenv.EmptyDatabase(t, testenv.Postgres(t))
			if c.migrated {
				require.NoError(t, db.Store.Migrate(t.Context()))
			}
			db.Exec(c.sql)
			before := db.Count("pg_class")
			for _, err := range []error{db.Store.CheckSchema(t.Context()), db.Store.Migrate(t.Context())} {
				require.ErrorIs(t, err, c.want)
				require.ErrorContains(t, err, c.text)
			}
			require.Equal(t, before, db.Count("pg_class"))
		})
	}
}

func TestAProgramWorksOnALaterCompatibleSchemaAndOnEmptiedTables(t *testing.T) {
	for _, change := range []string{
		`CREATE OR REPLACE VIEW outbox_schema AS SELECT 99 AS outbox_version, 1 AS compatible_from; ALTER TABLE outbox_events ADD later text`,
		`DO $$ BEGIN EXECUTE (SELECT 'TRUNCATE ' || string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'public'); END $$`,
	} {
		db := testenv.NewDatabase(t)
		db.Exec(change)
		require.NoError(t, db.Store.Migrate(t.Context()))
		db.Commit(testenv.Event("t", "k", "e"))
		require.Len(t, scanAll(t, join(t, db.Store)).Records, 1)
	}
}

func TestEnqueueNamesASchemaProblem(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	enqueue := func() error { return db.Store.Enqueue(t.Context(), db.Begin(), testenv.Event("t", "k", "e")) }
	require.ErrorIs(t, db.Store.CheckSchema(t.Context()), outbox.ErrSchemaMissing)
	require.ErrorIs(t, enqueue(), outbox.ErrSchemaMissing)
	require.ErrorContains(t, enqueue(), "outbox migrate")
	db.Exec("CREATE TABLE outbox_events (id uuid, payload jsonb)")
	require.ErrorIs(t, enqueue(), outbox.ErrSchemaConflict)
}

func TestBadConfigIsRefused(t *testing.T) {
	for want, config := range map[string]store.Config{
		"table prefix":    {TablePrefix: "a;b"},
		"63 bytes":        {Schema: strings.Repeat("s", 64)},
		"control":         {Schema: "a\x00"},
		"MaxPayloadBytes": {MaxPayloadBytes: outbox.MaxPayloadBytes + 1},
	} {
		_, err := store.MigrationSQL(config, 0)
		require.ErrorContains(t, err, want)
	}
	_, err := store.New(nil, store.Config{})
	require.ErrorContains(t, err, "nil")
}

func TestTheLongestPrefixTruncatesNoName(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	require.NoError(t, newStore(t, db.URL, store.Config{TablePrefix: strings.Repeat("p", 32)}).Migrate(t.Context()))
	require.Zero(t, db.Count("pg_class WHERE length(relname) = 63"))
}
