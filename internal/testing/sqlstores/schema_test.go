package sqlstores

import (
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
	"github.com/outbox/outbox/store/sqlite"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// requireDelivery sends an event through a store, which is on the database's pool.
func requireDelivery(t *testing.T, db *databases.Database, events *store.Store) {
	t.Helper()
	tx, b, later := db.Begin(), &broker{}, testenv.Event("t", "k", "later")
	later.Schedule.Name = "n"
	require.NoError(t, errors.Join(events.EnqueueSQL(t.Context(), tx, testenv.Event("t", "k", "e"), later), tx.Commit()))
	stop := b.relay(t, events, forwarder.Config{})
	b.await(t, 2)
	stop()
	published, err := events.Events(t.Context(), store.Query{Status: store.Published})
	require.NoError(t, err)
	require.Len(t, published, 2)
}

func TestPrintedMigrationsMakeAnOutboxUnderAnyName(t *testing.T) {
	t.Parallel()
	databases.Each(t, []databases.Kind{databases.MySQL, databases.MattnSQLite}, func(t *testing.T, kind databases.Kind) {
		db, config := kind.New(t), store.Config{TablePrefix: "my_outbox_" + strings.Repeat("x", 22)}
		migrationSQL, runner := sqlite.MigrationSQL, db.DB
		if db.Dialect == "mysql" {
			config.Schema = "outbox_`" + testenv.Name()
			migrationSQL = mysql.MigrationSQL
			runner = mysqltest.Open(t, mysqltest.MySQL.For(t).DSN(mysqltest.Admin, db.Schema)+"?multiStatements=true")
		}
		script, err := migrationSQL(config, 0)
		require.NoError(t, err)
		_, err = runner.ExecContext(t.Context(), script)
		require.NoError(t, err)
		events := db.NewStore(config)
		require.Empty(t, problems(t, events))
		requireDelivery(t, db, events)
		require.Zero(t, db.Count("outbox_log"))

		script, err = migrationSQL(config, store.SchemaVersion)
		require.NoError(t, err)
		require.Empty(t, script)
		_, err = migrationSQL(config, 1)
		require.ErrorContains(t, err, "no schema version 1")
	})
}

func TestMigrateCreatesADatabaseAndLeavesTheConnectionInItsOwn(t *testing.T) {
	on(t, mysqls[:1], func(t *testing.T, db *databases.Database) {
		db.DB.SetMaxOpenConns(1)
		events := db.NewStore(store.Config{Schema: testenv.Name()})
		require.NoError(t, events.Migrate(t.Context()))
		require.Equal(t, []string{db.Schema}, db.Strings("SELECT DATABASE()"))
		requireDelivery(t, db, events)
	})
}

func TestASchemaThatIsForeignOrTooNewIsRefusedAndOneCutShortIsFinished(t *testing.T) {
	t.Parallel()
	databases.Each(t, all, func(t *testing.T, kind databases.Kind) {
		db := kind.Empty(t)
		enqueue := func() error { return db.Store.EnqueueSQL(t.Context(), db.Begin(), testenv.Event("t", "k", "e")) }
		require.ErrorIs(t, enqueue(), outbox.ErrSchemaMissing)
		db.Exec("CREATE TABLE outbox_events (id int PRIMARY KEY, body text)")
		require.ErrorIs(t, db.Store.Migrate(t.Context()), outbox.ErrSchemaConflict)
		require.ErrorIs(t, enqueue(), outbox.ErrSchemaConflict)
		db.Exec("DROP TABLE outbox_events")
		require.NoError(t, db.Store.Migrate(t.Context()))

		if db.Dialect == "mysql" {
			db.Exec("DROP VIEW outbox_schema", "DROP TABLE outbox_holds")
			require.NoError(t, db.Store.Migrate(t.Context()))
			requireDelivery(t, db, db.Store)
		}
		db.Exec("DROP VIEW outbox_schema", "CREATE VIEW outbox_schema AS SELECT 9 AS outbox_version, 2 AS compatible_from")
		require.NoError(t, db.Store.Migrate(t.Context()))
		db.Exec("DROP VIEW outbox_schema", "CREATE VIEW outbox_schema AS SELECT 9 AS outbox_version, 9 AS compatible_from")
		require.ErrorIs(t, db.Store.Migrate(t.Context()), outbox.ErrSchemaTooNew)
	})
}

func TestWhatOnlyPostgreSQLHasIsRefusedByName(t *testing.T) {
	on(t, []databases.Kind{databases.MariaDB, databases.MattnSQLite}, func(t *testing.T, db *databases.Database) {
		_, importErr := db.Store.Import(t.Context(), store.ImportOptions{Table: "old", All: true})
		_, inboxErr := inbox.New(db.Store, new(pgxpool.Pool), inbox.Config{Consumer: "c"})
		_, walErr := wal.New(db.Store, wal.Config{})
		_, tenantsErr := db.Store.Tenants("t*")
		for ability, err := range map[string]error{
			"importing": importErr, "an inbox on a pgx pool": inboxErr, "Debezium": db.Store.SetDebezium(t.Context(), true),
			"reading the WAL": walErr, "a schema for each tenant": tenantsErr, "a pgx transaction": db.Store.Enqueue(t.Context(), nil),
		} {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, ability+" needs PostgreSQL, and this store is on "+db.Dialect)
		}
		_, err := sqlite.New(db.DB, store.Config{Schema: "s"})
		require.ErrorContains(t, err, "SQLite has no schemas")
	})
}

func TestEachDutyWorksWithOnlyItsGrants(t *testing.T) {
	on(t, mysqls, func(t *testing.T, owner *databases.Database) {
		server := mysqltest.MySQL
		if owner.Name == databases.MariaDB.Name {
			server = mysqltest.MariaDB
		}
		as := func(duty store.Duty) (*sql.DB, *store.Store) {
			account := testenv.Name()
			grants, err := mysql.GrantSQL(store.Config{Schema: owner.Schema}, duty, account)
			require.NoError(t, err)
			statements := strings.Split("CREATE USER "+account+" IDENTIFIED BY '"+servers.Password+"'\n"+strings.TrimSpace(grants), "\n")
			require.NoError(t, server.For(t).Exec(t.Context(), statements...))
			pool := mysqltest.Open(t, server.For(t).DSN(account, owner.Schema))
			events, err := mysql.New(pool, store.Config{LockKeys: true})
			require.NoError(t, errors.Join(err, events.Migrate(t.Context())))
			for _, found := range driver.Of(events).Diagnose(t.Context(), time.Hour) {
				if found.Check == "grants" {
					require.Regexp(t, "can be "+string(duty)+"; .* lacks", found.Summary)
				}
			}
			return pool, events
		}

		pool, writer := as(store.DutyWriter)
		tx, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		later := testenv.Event("t", "k", "later")
		later.Schedule.Name = "n"
		receipt, err := driver.Of(writer).EnqueueWithReceipt(t.Context(), tx, []outbox.Event{testenv.Event("t", "bad", "bad"), later}, true)
		_, outcomeErr := driver.Of(writer).Outcome(t.Context(), tx, receipt)
		_, cancelErr := writer.CancelSQL(t.Context(), tx, "other")
		require.NoError(t, errors.Join(err, outcomeErr, cancelErr, tx.Commit()))

		_, relay := as(store.DutyRelay)
		log, b := &testenv.Log{}, &broker{refusals: map[string]error{"bad": transports.ErrRejected}}
		b.relay(t, relay, forwarder.Config{Retention: time.Minute, Logger: slog.New(slog.NewTextHandler(log, nil))})
		awaitCount(t, owner, 1, "outbox_events WHERE dead_at IS NOT NULL")
		b.refuse(nil)

		_, operator := as(store.DutyOperator)
		_, err = operator.RetryDead(t.Context(), store.Filter{All: true})
		require.NoError(t, err)
		awaitCount(t, owner, 2, "outbox_history")
		_, replayErr := operator.Replay(t.Context(), store.ReplayOptions{Filter: store.Filter{AggregateID: "k"}})
		_, eraseErr := operator.Erase(t.Context(), store.EraseOptions{AggregateID: "bad"})
		_, statusErr := operator.Status(t.Context())
		_, relayStatusErr := relay.Status(t.Context())
		_, pruneErr := driver.Of(relay).Prune(t.Context(), time.Nanosecond)
		require.NoError(t, errors.Join(replayErr, eraseErr, statusErr, relayStatusErr, pruneErr))
		b.await(t, 3)
		require.NotRegexp(t, "denied|trigger", log.Logged())

		pool, consumer := as(store.DutyConsumer)
		requireConsumption(t, consumer, pool)
	})
}
