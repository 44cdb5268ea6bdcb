package e2e

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/sqlite/sqlitepool"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/sqlite"
)

var otherDatabases = []databases.Kind{databases.PlainMySQL, databases.MariaDB, databases.MattnSQLite}

// commandOn is [command] for any URL.
func commandOn(t *testing.T, url string, args ...string) (string, error) {
	t.Helper()
	output, err := command(t, &testenv.Database{URL: url}, args...)
	require.NotContains(t, output, servers.Password)
	return output, err
}

func TestTheCommandWorksOnEachDatabase(t *testing.T) {
	databases.Each(t, otherDatabases, func(t *testing.T, kind databases.Kind) {
		db, broker, topic := kind.Empty(t), redistest.Shared(t).URL(), testenv.Name()
		says := func(pattern string, args ...string) {
			t.Helper()
			output, err := commandOn(t, db.URL, args...)
			require.NoError(t, err, output)
			require.Regexp(t, pattern, output)
		}
		refuses := func(pattern string, args ...string) {
			t.Helper()
			output, err := commandOn(t, db.URL, args...)
			require.Error(t, err, output)
			require.Regexp(t, pattern, output)
		}
		refuses("`outbox migrate`", "status")
		says("CREATE TABLE .*outbox_receipts", "migrate", "--print")
		if kind.Name == databases.PlainMySQL.Name {
			says(`(?s)trigger outbox_gate is missing.*at version 2`, "migrate")
		} else {
			says("^The outbox schema is at version 2", "migrate")
		}
		db.Commit(testenv.Event(topic, "42", "paid"))
		says(topic+" +1 ", "status")

		metrics := testenv.UnusedAddress(t)
		relay := startRelay(t, db.URL, broker, "--listen", metrics)
		next, _ := anyStock.Subscribe(t, broker, topic)
		require.Equal(t, "42", next().Metadata[outbox.HeaderAggregateID])
		testenv.WaitFor(t, "the record of it", func() bool { return db.Count("outbox_history") == 1 })
		says("published", "events", "--aggregate-id", "42")
		says("schema: version 2", "doctor")
		_, served := get(t, metrics, "/metrics")
		require.Regexp(t, `(?s)outbox_lag_seconds_count\S+ 1\n.*outbox_relays 1\n`, served)
		says("1 event", "replay", "--topic", topic)
		require.Equal(t, "42", next().Metadata[outbox.HeaderAggregateID])
		relay.terminate()

		refuses("reading the WAL needs PostgreSQL", "relay", "--broker-url", broker, "--source", "wal")
		refuses("tenant needs PostgreSQL", "status", "--schemas", "t*")
		refuses("importing needs PostgreSQL", "import", "--from", "old", "--all-pending")
		refuses("Debezium needs PostgreSQL", "debezium", "config")

		says(`(?s)Lost +0\n.*kept.*(MySQL|MariaDB|SQLite) \d`, append(smallComparison, "--broker-url", broker)...)
		if db.Dialect == "mysql" {
			says("GRANT INSERT ON outbox_events TO `app`@`%`", "grants", "--writer-role", "app")
			require.Zero(t, db.Count("information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE 'outbox_trial%'"))
			return
		}
		refuses("SQLite has no grants", "grants", "--writer-role", "app")
		left, err := filepath.Glob(filepath.Join(filepath.Dir(strings.TrimPrefix(db.URL, "sqlite:")), "outbox_trial*"))
		require.NoError(t, err)
		require.Empty(t, left)
	})
}

func TestTheCommandReachesMySQLOverTLS(t *testing.T) {
	t.Parallel()
	server, stranger := mysqltest.MySQL.For(t), mysqltest.MariaDB.For(t)
	account, database := testenv.Name(), server.NewDatabase(t)
	require.NoError(t, server.Exec(t.Context(),
		"CREATE USER "+account+" IDENTIFIED BY '"+servers.Password+"' REQUIRE X509", "GRANT ALL ON "+database+".* TO "+account))
	url := strings.TrimSuffix(server.URL(account, database), "ssl-mode=DISABLED")
	byName := strings.Replace(url, servers.Loopback, "localhost", 1) // The certificate is for the address.
	certificate := "ssl-cert=" + server.CertificateFile() + "&ssl-key=" + server.KeyFile()
	trusted := certificate + "&ssl-ca=" + server.CertificateFile()
	for url, says := range map[string]string{
		url + certificate: "at version", url + trusted + "&sslMode=verify_identity": "at version", byName + trusted: "at version",
		server.DSN(mysqltest.Plain, database) + "?tls=skip-verify":                   "at version",
		url + "ssl-mode=REQUIRED":                                                    "client certificate",
		byName + trusted + "&ssl-mode=VERIFY_IDENTITY":                               "x509",
		url + certificate + "&tls=true":                                              "x509",
		url + certificate + "&ssl-ca=" + stranger.CertificateFile():                  "x509",
		server.URL(mysqltest.Plain, "other"):                                         "check the database's name",
		"mysql://app:" + servers.Password + "@" + testenv.UnusedAddress(t) + "/shop": "that MySQL is running",
	} {
		output, _ := commandOn(t, url, "migrate")
		require.Contains(t, output, says, url)
	}
}

// A writer commits orders and their events until it is killed, and the relay dies with it.
func TestSQLiteLosesNothingWhenEveryProcessIsKilled(t *testing.T) {
	t.Parallel()
	db, broker, topic := databases.MattnSQLite.New(t), redistest.Shared(t).URL(), testenv.Name()
	db.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY)")
	require.NoError(t, db.DB.Close()) // With no connection left open, each round's processes must recover the log.
	count := func(from string) int {
		db.DB = db.NewPool()
		defer db.DB.Close()
		return db.Count(from)
	}
	for range 5 {
		before := count("outbox_history")
		writer := startProcess(t, os.Args[0], []string{writerVariable + "=" + db.URL + " " + topic})
		relay := startRelay(t, db.URL, broker, "--lease-duration", "1s")
		testenv.WaitFor(t, "events to flow", func() bool { return count("outbox_history") > before+20 })
		writer.kill()
		relay.kill()
	}
	startRelay(t, db.URL, broker)
	next, _ := anyStock.Subscribe(t, broker, topic)
	orders := count("orders")
	for highest := 0; highest < orders; {
		order, err := strconv.Atoi(string(next().Payload))
		require.NoError(t, err)
		require.LessOrEqual(t, order, highest+1, "an event is lost, or out of order")
		highest = max(highest, order)
	}
	require.Equal(t, orders, count("outbox_log"))
}

// writerVariable makes this test binary the writer of that test. It has the database's URL and a topic.
const writerVariable = "OUTBOX_TEST_SQLITE_WRITER"

func writeUntilKilled(ctx context.Context, settings string) error {
	url, topic, _ := strings.Cut(settings, " ")
	db, err := sql.Open("sqlite3", sqlitepool.DSN(strings.TrimPrefix(url, "sqlite:"), 60_000))
	if err != nil {
		return err
	}
	events, err := sqlite.New(db, store.Config{})
	for err == nil {
		var tx *sql.Tx
		if tx, err = db.BeginTx(ctx, nil); err != nil {
			break
		}
		event := outbox.Event{Topic: topic, AggregateID: "k", Type: "placed"}
		err = tx.QueryRowContext(ctx, "INSERT INTO orders DEFAULT VALUES RETURNING id").Scan(&event.Payload)
		err = errors.Join(err, events.EnqueueSQL(ctx, tx, event), tx.Commit())
	}
	return err
}
