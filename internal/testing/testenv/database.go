package testenv

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/store"
)

// Database is one test's database.
type Database struct {
	Name  string
	URL   string
	Pool  *pgxpool.Pool
	Store *store.Store
	tb    testing.TB
}

// EmptyDatabase creates a database with no tables.
func EmptyDatabase(tb testing.TB, server *servers.Postgres) *Database {
	tb.Helper()
	return createDatabase(tb, server, "", "")
}

// Latin1Database is [NewDatabase] in an encoding that lacks most characters. Its URL asks for UTF-8.
func Latin1Database(tb testing.TB) *Database {
	tb.Helper()
	db := createDatabase(tb, Postgres(tb), "ENCODING 'LATIN1' TEMPLATE template0", "&client_encoding=UTF8")
	require.NoError(tb, db.Store.Migrate(tb.Context()))
	return db
}

func createDatabase(tb testing.TB, server *servers.Postgres, options, parameters string) *Database {
	tb.Helper()
	db := &Database{Name: Name(), tb: tb}
	err := server.CreateDatabase(tb.Context(), db.Name, options)
	require.NoError(tb, err)
	db.URL = server.URL(db.Name) + parameters
	db.Pool = Pool(tb, db.URL)
	db.Store, err = store.New(db.Pool, store.Config{})
	require.NoError(tb, err)
	return db
}

// DatabaseOn creates a database with the outbox's tables.
func DatabaseOn(tb testing.TB, server *servers.Postgres) *Database {
	tb.Helper()
	db := EmptyDatabase(tb, server)
	require.NoError(tb, db.Store.Migrate(tb.Context()))
	return db
}

// NewDatabase creates a database with the outbox's tables on the server that the binary's tests share.
func NewDatabase(tb testing.TB) *Database {
	tb.Helper()
	return DatabaseOn(tb, Postgres(tb))
}

// Pool returns a pool that lasts as long as the test, and pings each connection before use so that it
// survives a restart of the server.
func Pool(tb testing.TB, url string) *pgxpool.Pool {
	tb.Helper()
	config, err := pgxpool.ParseConfig(url)
	require.NoError(tb, err)
	config.MaxConns = 16
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	return PoolWith(tb, config)
}

// PoolWith returns a pool with exactly these settings, which lasts as long as the test.
func PoolWith(tb testing.TB, config *pgxpool.Config) *pgxpool.Pool {
	tb.Helper()
	pool, err := pgxpool.NewWithConfig(tb.Context(), config)
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

// Exec runs SQL that must succeed.
func (db *Database) Exec(sql string, args ...any) {
	db.tb.Helper()
	_, err := db.Pool.Exec(context.Background(), sql, args...)
	require.NoError(db.tb, err)
}

// Column returns the only column of a query.
func Column[T any](db *Database, sql string, args ...any) []T {
	db.tb.Helper()
	rows, err := db.Pool.Query(context.Background(), sql, args...)
	require.NoError(db.tb, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(db.tb, err)
	return values
}

// Value returns the only value of a query.
func Value[T any](db *Database, sql string, args ...any) T {
	db.tb.Helper()
	values := Column[T](db, sql, args...)
	require.Len(db.tb, values, 1)
	return values[0]
}

// Count counts the rows of a table, which may be followed by a WHERE clause.
func (db *Database) Count(from string, args ...any) int {
	db.tb.Helper()
	return Value[int](db, "SELECT count(*) FROM "+from, args...)
}

// Begin opens a transaction that is rolled back at the end of the test, if still open.
func (db *Database) Begin() pgx.Tx {
	db.tb.Helper()
	tx, err := db.Pool.Begin(db.tb.Context())
	require.NoError(db.tb, err)
	db.tb.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// Open enqueues events in a transaction that it leaves open.
func (db *Database) Open(events ...outbox.Event) pgx.Tx {
	db.tb.Helper()
	tx := db.Begin()
	require.NoError(db.tb, db.Store.Enqueue(db.tb.Context(), tx, events...))
	return tx
}

// Commit enqueues events in one transaction.
func (db *Database) Commit(events ...outbox.Event) {
	db.tb.Helper()
	require.NoError(db.tb, db.Open(events...).Commit(db.tb.Context()))
}

// Fill inserts the given number of events, numbered from 1. Event n has the payload {"n":
// n}, and its aggregate id is keyPrefix followed by n modulo keys.
func (db *Database) Fill(topic, keyPrefix string, keys, events int) {
	db.tb.Helper()
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
	         SELECT $1, $2::text || n % $3, 'filled', json_build_object('n', n) FROM generate_series(1, $4::integer) n`,
		topic, keyPrefix, keys, events)
}

// WaitForCount waits until Count gives the wanted number.
func (db *Database) WaitForCount(want int, from string, args ...any) {
	db.tb.Helper()
	WaitFor(db.tb, "the count of "+from, func() bool { return db.Count(from, args...) == want })
}

// WaitUntilDrained waits until outbox_events is empty, which means that every event has been published or discarded.
func (db *Database) WaitUntilDrained() {
	db.tb.Helper()
	db.WaitForCount(0, "(SELECT FROM outbox_events LIMIT 1) AS pending")
}

// Role creates a login role that has only the grants for the given duties, such as writing
// or relaying. It returns the role's name, and a URL that connects as the role.
func (db *Database) Role(duties ...store.Duty) (name, url string) {
	db.tb.Helper()
	name = Name()
	db.Exec("CREATE ROLE " + name + " LOGIN PASSWORD '" + servers.Password + "'")
	for _, duty := range duties {
		grants, err := store.GrantSQL(store.Config{}, duty, name)
		require.NoError(db.tb, err)
		db.Exec(grants)
	}
	return name, strings.Replace(db.URL, "//postgres:", "//"+name+":", 1)
}

// StoreAs returns a store that connects as a new role with one duty.
func (db *Database) StoreAs(duty store.Duty, config store.Config) *store.Store {
	db.tb.Helper()
	_, url := db.Role(duty)
	events, err := store.New(Pool(db.tb, url), config)
	require.NoError(db.tb, err)
	return events
}

// PretendRelay adds the rows that make it look as if one live relay is publishing every key. The
// argument is the JSON in which a relay reports its state, such as its errors, for the outbox's status.
func (db *Database) PretendRelay(report string) {
	db.tb.Helper()
	db.Exec(`WITH relay AS (INSERT INTO outbox_relays (token, name, expires_at, report)
	             VALUES (gen_random_uuid(), 'r', 'infinity', $1::text::json) RETURNING token)
	         INSERT INTO outbox_leases SELECT generate_series(0, 63), token FROM relay`, report)
}
