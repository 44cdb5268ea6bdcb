// Package sqlsandbox is what the sandboxes of MySQL and SQLite share. A sandbox is a scratch outbox for one run of the
// harness that injects faults, and package sandbox documents its methods. Here all of a sandbox's tables have its name as
// their prefix, which the SQL writes as "sandbox_".
package sqlsandbox

import (
	"context"
	"database/sql"
	"fmt"
	"math/bits"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/store"
)

// Database is what differs between the two.
type Database struct {
	// Open returns a pool whose connections are made by dial.
	Open     func(dial sandbox.Dial) (*sql.DB, error)
	NewStore func(*sql.DB, store.Config) (*store.Store, error)
	// Now is SQL for the time in UTC, and GeneratedKey the type of a primary key that never repeats a number.
	Now, GeneratedKey string
	// ForUpdate ends a SELECT that locks its rows. It is empty where a transaction locks the whole database.
	ForUpdate string
}

// Sandbox is all of a [sandbox.Sandbox] but Drop and most of its faults.
type Sandbox struct {
	database Database
	// Prefix starts the name of each table.
	Prefix string
	// Own is the pool for setting the sandbox up and inspecting it. It dials directly, so no injected network fault reaches it.
	Own *Pool
}

// New returns a sandbox that has yet to be created.
func New(database Database, name string) (s *Sandbox, err error) {
	// One connection may keep a lock to cause a fault, while the others inspect the tables.
	const ownConnections = 3
	s = &Sandbox{database: database, Prefix: name + "_"}
	s.Own, err = s.newPool(ownConnections, new(net.Dialer).DialContext)
	return s, err
}

// Qualify puts the sandbox's prefix in the place of "sandbox_".
func (s *Sandbox) Qualify(statement string) string {
	return strings.ReplaceAll(statement, "sandbox_", s.Prefix)
}

// Transact runs body in a transaction on the sandbox's own pool.
func (s *Sandbox) Transact(ctx context.Context, body func(*sql.Tx) error) error {
	tx, err := s.Own.db.BeginTx(ctx, &sql.TxOptions{})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It has no effect after Commit, and otherwise body's error says more.
	if err := body(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Exec runs statements in a transaction on the sandbox's own pool.
func (s *Sandbox) Exec(ctx context.Context, statements ...string) error {
	return s.Transact(ctx, func(tx *sql.Tx) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			_, err = tx.ExecContext(ctx, s.Qualify(statements[i]))
		}
		return err
	})
}

// Column returns the only column of a query on the sandbox's own pool.
func Column[T any](ctx context.Context, s *Sandbox, query string) ([]T, error) {
	return sqlstore.Column[T](ctx, sqlstore.ConnOn(s.Own.db), s.Qualify(query))
}

// Create implements [sandbox.Sandbox].
func (s *Sandbox) Create(ctx context.Context, keys int) error {
	if err := s.Store().Migrate(ctx); err != nil {
		return err
	}
	statements := []string{
		"CREATE TABLE sandbox_writes (tx BIGINT PRIMARY KEY)",
		"CREATE TABLE sandbox_effects (number " + s.database.GeneratedKey + ", data LONGBLOB NOT NULL)",
		"CREATE TABLE sandbox_keys (id INTEGER PRIMARY KEY)",
	}
	rows := make([]string, keys)
	for key := range rows {
		rows[key] = fmt.Sprintf("(%d)", key)
	}
	for some := range slices.Chunk(rows, 10_000) {
		statements = append(statements, "INSERT INTO sandbox_keys VALUES "+strings.Join(some, ","))
	}
	return s.Exec(ctx, statements...)
}

// Store implements [sandbox.Sandbox].
func (s *Sandbox) Store() *store.Store { return s.Own.store }

// LockKeys implements [sandbox.BusinessTables]. It locks with an upsert that changes nothing. For a
// SELECT, MySQL would scan so small a table, and lock every key.
func (s *Sandbox) LockKeys(ctx context.Context, tx sandbox.Tx, number int64, keys []int) error {
	err := tx.Exec(ctx, s.Qualify(fmt.Sprintf("INSERT INTO sandbox_writes VALUES (%d)", number)))
	if err != nil || s.database.ForUpdate == "" {
		return err
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(keys)))
	rows := sqlstore.List(distinct, func(key int) string { return fmt.Sprintf("(%d)", key) })
	return tx.Exec(ctx, s.Qualify("INSERT INTO sandbox_keys VALUES "+rows+" ON DUPLICATE KEY UPDATE id = id"))
}

// Committed implements [sandbox.BusinessTables]. Its locks wait for those of the transactions that are still open.
func (s *Sandbox) Committed(ctx context.Context, numbers []int64) (committed []int64, _ error) {
	query := "SELECT tx FROM sandbox_writes WHERE tx IN (" + sqlstore.List(numbers, sqlstore.Number) + ") " + s.database.ForUpdate
	err := s.Transact(ctx, func(tx *sql.Tx) (err error) {
		committed, err = sqlstore.Column[int64](ctx, sqlstore.ConnOn(tx), s.Qualify(query))
		return err
	})
	return committed, err
}

// NextEffects implements [sandbox.BusinessTables]. It deletes one row at a time, since MySQL would otherwise
// scan the table, and wait for the handlers that are open.
func (s *Sandbox) NextEffects(ctx context.Context, seen []sandbox.Effect) ([]sandbox.Effect, error) {
	deletions := make([]string, len(seen))
	for i, effect := range seen {
		deletions[i] = fmt.Sprint("DELETE FROM sandbox_effects WHERE number = ", effect.Number)
	}
	if len(seen) > 0 {
		if err := s.Exec(ctx, deletions...); err != nil {
			return nil, err
		}
	}
	return sqlstore.Rows(ctx, sqlstore.ConnOn(s.Own.db), s.Qualify("SELECT number, data FROM sandbox_effects ORDER BY number"),
		func(effect *sandbox.Effect) []any { return []any{&effect.Number, &effect.Data} })
}

// SequenceRange implements [sandbox.Inspector].
func (s *Sandbox) SequenceRange(ctx context.Context) (lowest, highest int64, err error) {
	const query = `
		SELECT COALESCE((SELECT min(sequence) FROM sandbox_events), 0),
		       COALESCE((SELECT max(sequence) FROM sandbox_events), 0)`
	err = s.Own.db.QueryRowContext(ctx, s.Qualify(query)).Scan(&lowest, &highest)
	return lowest, highest, err
}

// Relays implements [sandbox.Inspector].
func (s *Sandbox) Relays(ctx context.Context) (relays []sandbox.Relay, _ error) {
	query := s.Qualify("SELECT name, expires_at > " + s.database.Now + ", shards FROM sandbox_relays")
	err := sqlstore.ConnOn(s.Own.db).Each(ctx, query, func(rows *sql.Rows) error {
		var relay sandbox.Relay
		var shardsInHex string
		if err := rows.Scan(&relay.Name, &relay.Live, &shardsInHex); err != nil {
			return err
		}
		shards, err := strconv.ParseUint(shardsInHex, 16, 64)
		relay.Shards = bits.OnesCount64(shards)
		relays = append(relays, relay)
		return err
	})
	return relays, err
}

// CountPublishedAfterFailure implements [sandbox.Inspector].
func (s *Sandbox) CountPublishedAfterFailure(ctx context.Context) (count int, err error) {
	query := s.Qualify("SELECT count(*) FROM sandbox_history WHERE attempts > 0 AND NOT discarded")
	err = s.Own.db.QueryRowContext(ctx, query).Scan(&count)
	return count, err
}

// Ping implements [sandbox.Faults].
func (s *Sandbox) Ping(ctx context.Context) error { return s.Own.db.PingContext(ctx) }

// Reset implements [sandbox.Faults].
func (s *Sandbox) Reset() { s.Own.Reset() }
