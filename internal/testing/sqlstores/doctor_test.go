package sqlstores

import (
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
	"github.com/outbox/outbox/store/sqlite"
)

// findings maps each check to the summaries and cures of its warnings and problems.
func findings(t *testing.T, events *store.Store, oldAfter time.Duration) map[string]string {
	t.Helper()
	found := map[string]string{}
	for _, f := range driver.Of(events).Diagnose(t.Context(), oldAfter) {
		if f.Level == finding.Problem || f.Level == finding.Warning {
			found[f.Check] += f.Summary + ": " + f.Cure + "\n"
		}
		if f.Level == finding.Unchecked {
			require.Contains(t, f.Cure, "PROCESS", f.Summary)
		}
	}
	return found
}

// problems leaves out the check of transactions, which sees those of other tests.
func problems(t *testing.T, events *store.Store) map[string]string {
	t.Helper()
	return findings(t, events, time.Hour)
}

func TestTheDoctorSaysWhatAMissingTriggerCosts(t *testing.T) {
	on(t, []databases.Kind{databases.PlainMySQL}, func(t *testing.T, db *databases.Database) {
		found := problems(t, db.Store)
		require.Len(t, found, 1)
		require.Regexp(t, "No event is lost.*head of the table.*log_bin_trust_function_creators", found["trigger"])
	})
}

func TestTheDoctorChecksTheSettingsThatThePromisesRestOn(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, mysqltest.StartMySQL)
	db := databases.OnMySQL(server, mysqltest.Admin).New(t)
	require.Empty(t, findings(t, db.Store, time.Second))

	db.Exec("CREATE TABLE orders (id int) ENGINE=MyISAM",
		"SET GLOBAL innodb_flush_log_at_trx_commit = 2, GLOBAL sync_binlog = 0, GLOBAL max_allowed_packet = 1048576")
	require.NoError(t, db.Store.EnqueueSQL(t.Context(), db.Begin(), testenv.Event("t", "k", "e")))
	connect := func(parameters string) *store.Store {
		events, err := mysql.New(mysqltest.Open(t, server.DSN(mysqltest.Admin, db.Schema)+"?"+parameters), store.Config{})
		require.NoError(t, err)
		return events
	}
	events := connect("time_zone=%27%2B09:00%27")
	// InnoDB refreshes its list of transactions only after nobody has read that for 100 ms.
	require.Eventually(t, func() bool { return findings(t, events, time.Second)["transactions"] != "" }, testenv.Patience, time.Second)
	found := problems(t, events)
	require.Len(t, found, 2)
	require.Regexp(t, "(?s)innodb_flush_log_at_trx_commit is 2.*sync_binlog is 0.*max_allowed_packet is 1048576", found["settings"])
	require.Contains(t, found["engines"], "orders")

	for parameters, says := range map[string]string{
		"autocommit=0": "autocommit is off", "transaction_isolation=%27READ-UNCOMMITTED%27": "READ UNCOMMITTED",
		"binlog_format=STATEMENT": "binlog_format",
	} {
		refused := connect(parameters)
		require.Contains(t, problems(t, refused)["schema"], says)
		_, err := driver.Of(refused).Join(t.Context(), driver.Member{})
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestTheDoctorChecksAnSQLitePool(t *testing.T) {
	t.Parallel()
	for driverName, says := range map[string]string{"sqlite3": "_txlock=immediate.*synchronous", "sqlite": "busy timeout.*_txlock=immediate"} {
		db, err := sql.Open(driverName, filepath.Join(t.TempDir(), "test.db"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		events, err := sqlite.New(db, store.Config{})
		require.NoError(t, errors.Join(err, events.Migrate(t.Context())))
		found := problems(t, events)
		require.Regexp(t, "(?s)"+says, found["settings"])
		require.NotContains(t, found["settings"], "journal mode", "Migrate has set that")
	}

	db := databases.MattnSQLite.New(t)
	require.Empty(t, problems(t, db.Store))
	db.Begin()
	require.Contains(t, problems(t, db.Store)["write lock"], "nothing else can be enqueued")
}

func TestATriggerWhoseAccountHasGoneIsNamedWithItsCure(t *testing.T) {
	on(t, []databases.Kind{databases.MySQL}, func(t *testing.T, db *databases.Database) {
		db.Exec("DROP TRIGGER outbox_gate",
			"CREATE DEFINER = gone TRIGGER outbox_gate BEFORE INSERT ON outbox_events FOR EACH ROW SET @unused = 1")
		require.ErrorContains(t, db.Store.EnqueueSQL(t.Context(), db.Begin(), testenv.Event("t", "1", "e")), "drop the trigger")
		require.Contains(t, findings(t, db.Store, time.Hour)["trigger"], "every enqueue fails")
		db.Exec("DROP TRIGGER outbox_gate")
		require.NoError(t, db.Store.Migrate(t.Context()))
		db.Commit(testenv.Event("t", "1", "e"))
		require.Equal(t, 1, db.Count("information_schema.triggers WHERE trigger_schema = DATABASE()"))
	})
}
