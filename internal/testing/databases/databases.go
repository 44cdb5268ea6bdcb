// Package databases gives a test an empty database of each kind that the outbox supports.
// The test binary must import a pure-Go driver for SQLite, of which it can link only one.
package databases

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"

	_ "github.com/mattn/go-sqlite3" // It registers "sqlite3".
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/sqlite/sqlitepool"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
	"github.com/outbox/outbox/store/sqlite"
)

// Kind is a server or a driver, with an account and settings.
type Kind struct {
	Name string
	// Dialect is GORM's name for it.
	Dialect string
	// create makes a database with no tables, and sets its URL and NewPool.
	create   func(*Database)
	newStore func(*sql.DB, store.Config) (*store.Store, error)
}

// oddSettings are legal, and each would break SQL that was written only for the defaults.
const oddSettings = "&charset=latin1&clientFoundRows=true&interpolateParams=true&loc=Asia%2FSeoul&time_zone=%27-08:00%27" +
	"&sql_mode=%27ANSI,NO_BACKSLASH_ESCAPES%27&auto_increment_increment=3"

// The kinds.
var (
	PostgreSQL = Kind{Name: "PostgreSQL", Dialect: "postgres", newStore: store.NewSQL, create: func(d *Database) {
		d.usePostgres(testenv.EmptyDatabase(d.tb, testenv.Postgres(d.tb)))
	}}
	MySQL = onMySQL("MySQL", mysqltest.MySQL, mysqltest.Admin, "")
	// PlainMySQL has an account that may not create triggers, the character set that older DSNs
	// name, and the other count of rows.
	PlainMySQL   = onMySQL("MySQL without triggers", mysqltest.MySQL, mysqltest.Plain, "&charset=utf8&clientFoundRows=true")
	OddMySQL     = onMySQL("MySQL with odd settings", mysqltest.MySQL, mysqltest.Admin, oddSettings)
	MariaDB      = onMySQL("MariaDB", mysqltest.MariaDB, mysqltest.Plain, "")
	OddMariaDB   = onMySQL("MariaDB with odd settings", mysqltest.MariaDB, mysqltest.Plain, oddSettings)
	MattnSQLite  = onSQLite("SQLite by mattn", "sqlite3")
	PureGoSQLite = onSQLite("SQLite in pure Go", sqlitepool.PureGoDriver)
)

func (d *Database) usePostgres(database *testenv.Database) {
	d.URL, d.Postgres = database.URL, database
	d.NewPool = func() *sql.DB { return open(d.tb, "pgx", d.URL) }
}

// OnPostgres is the kind of a database on a test's own PostgreSQL.
func OnPostgres(server *servers.Postgres) Kind {
	kind := PostgreSQL
	kind.create = func(d *Database) { d.usePostgres(testenv.EmptyDatabase(d.tb, server)) }
	return kind
}

// OnMySQL is the kind of a database on a test's own MySQL or MariaDB.
func OnMySQL(server *mysqltest.Server, account string) Kind {
	return onMySQL("MySQL", func() (*mysqltest.Server, error) { return server, nil }, account, "")
}

func onMySQL(name string, shared testenv.Shared[*mysqltest.Server], account, parameters string) Kind {
	return Kind{Name: name, Dialect: "mysql", newStore: mysql.New, create: func(d *Database) {
		server := shared.For(d.tb)
		d.Schema = server.NewDatabase(d.tb)
		d.URL = server.URL(account, d.Schema)
		d.NewPool = func() *sql.DB {
			return mysqltest.Open(d.tb, server.DSN(account, d.Schema)+"?parseTime=true"+parameters)
		}
	}}
}

func onSQLite(name, driverName string) Kind {
	return Kind{Name: name, Dialect: "sqlite", newStore: sqlite.New, create: func(d *Database) {
		path := filepath.Join(d.tb.TempDir(), "test.db")
		d.URL = "sqlite:" + path
		d.NewPool = func() *sql.DB {
			return open(d.tb, driverName, sqlitepool.DSN(path, int(testenv.Patience.Milliseconds())))
		}
	}}
}

func open(tb testing.TB, driverName, dsn string) *sql.DB {
	db, err := sql.Open(driverName, dsn)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	return db
}

// Each runs a test as a parallel subtest for each kind.
func Each(t *testing.T, kinds []Kind, test func(*testing.T, Kind)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// Database is one test's database.
type Database struct {
	Kind
	// URL is as the command takes it.
	URL string
	DB  *sql.DB
	// NewPool returns another pool like DB.
	NewPool func() *sql.DB
	// Postgres is set on PostgreSQL, and Schema, the database's name, on MySQL.
	Postgres *testenv.Database
	Schema   string
	// Store is an outbox with the default settings.
	Store *store.Store
	tb    testing.TB
}

// Empty creates a database with no tables.
func (k Kind) Empty(tb testing.TB) *Database {
	tb.Helper()
	d := &Database{Kind: k, tb: tb}
	k.create(d)
	d.DB = d.NewPool()
	d.Store = d.NewStore(store.Config{})
	return d
}

// New creates a database with the outbox's tables.
func (k Kind) New(tb testing.TB) *Database {
	tb.Helper()
	d := k.Empty(tb)
	require.NoError(tb, d.Store.Migrate(tb.Context()))
	return d
}

// NewStore returns another outbox on the database's pool.
func (d *Database) NewStore(config store.Config) *store.Store {
	d.tb.Helper()
	events, err := d.newStore(d.DB, config)
	require.NoError(d.tb, err)
	return events
}

// Exec runs statements that must succeed.
func (d *Database) Exec(statements ...string) {
	d.tb.Helper()
	require.NoError(d.tb, sqlstore.ConnOn(d.DB).Exec(context.Background(), statements...))
}

// Strings returns the only column of a query.
func (d *Database) Strings(query string) []string {
	d.tb.Helper()
	values, err := sqlstore.Column[string](context.Background(), sqlstore.ConnOn(d.DB), query)
	require.NoError(d.tb, err)
	return values
}

// Count counts the rows of a table, which may be followed by a WHERE clause.
func (d *Database) Count(from string) int {
	d.tb.Helper()
	count, err := sqlstore.Value[int](context.Background(), sqlstore.ConnOn(d.DB), "SELECT count(*) FROM "+from)
	require.NoError(d.tb, err)
	return count
}

// Begin opens a transaction that is rolled back at the end of the test, if still open.
func (d *Database) Begin() *sql.Tx {
	d.tb.Helper()
	tx, err := d.DB.BeginTx(context.Background(), nil)
	require.NoError(d.tb, err)
	d.tb.Cleanup(func() { _ = tx.Rollback() }) // It may have ended already.
	return tx
}

// Commit enqueues events in one transaction.
func (d *Database) Commit(events ...outbox.Event) {
	d.tb.Helper()
	tx := d.Begin()
	require.NoError(d.tb, d.Store.EnqueueSQL(d.tb.Context(), tx, events...))
	require.NoError(d.tb, tx.Commit())
}

// NewDeadlock returns a function that makes a MySQL transaction the victim of a deadlock, which ends it.
// The transaction must begin after this call, and exec runs a statement in it.
func (d *Database) NewDeadlock() func(exec func(statement string) error) {
	d.tb.Helper()
	d.Exec("CREATE TABLE contested (id int PRIMARY KEY, n int)", "INSERT INTO contested VALUES (1, 0), (2, 0)")
	return d.deadlock
}

func (d *Database) deadlock(exec func(statement string) error) {
	d.tb.Helper()
	rival := d.Begin()
	// The server ends the transaction that has changed fewer rows.
	require.NoError(d.tb, sqlstore.ConnOn(rival).Exec(d.tb.Context(), "UPDATE contested SET n = 1 WHERE id = 2",
		"INSERT INTO contested WITH RECURSIVE d (n) AS (SELECT 3 UNION ALL SELECT n + 1 FROM d WHERE n < 500) "+
			"SELECT n, 0 FROM d"))
	require.NoError(d.tb, exec("UPDATE contested SET n = 1 WHERE id = 1"))
	var waiting errgroup.Group
	waiting.Go(func() error {
		return sqlstore.ConnOn(rival).Exec(d.tb.Context(), "UPDATE contested SET n = 2 WHERE id = 1")
	})
	require.ErrorContains(d.tb, exec("UPDATE contested SET n = 2 WHERE id = 2"), "Deadlock")
	require.NoError(d.tb, errors.Join(waiting.Wait(), rival.Rollback()))
}
