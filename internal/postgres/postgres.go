// Package postgres is the driver for PostgreSQL 14 and later. It has the outbox's SQL, and knows
// the server's error codes. Package driver has the contract that it fulfils, and defines the terms.
//
// A file that serves one kind of caller has that at the start of its name: writer, relay, operator,
// inbox, import or diagnose. The others keep the schema, or are shared. Most send their SQL through
// transact.go, as a list of statements that makes one transaction and one round trip.
//
// The SQL is written for the schema "public" and the table prefix "outbox_", so that it can be pasted
// into psql as it stands. An outbox's own names are put in as it is sent: see [names].
package postgres

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/semaphore"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
)

// Config holds a driver's settings, which package store has checked.
type Config struct {
	Tables     Tables
	Migrations Migrations
	// LockKeys makes each enqueue lock its aggregate ids until the transaction ends.
	LockKeys bool
}

// Driver is one outbox in a PostgreSQL database. Its exported methods are described in package driver.
type Driver struct {
	config  Config
	names   names
	inserts inserts
	pool    *primary.Pool
	// isTenant is set if this outbox was found by a pattern of schemas.
	isTenant bool
	// relaySlots is set if a relay serves this outbox among many tenants on one pool, and bounds its transactions at once.
	// They then wait only briefly for a lock, and prepare no statement, which every connection would keep for every tenant.
	relaySlots *semaphore.Weighted
	// prepared maps the SQL of each statement that has been prepared to its namedSQL.
	prepared sync.Map
	// encodings holds the server's and the client's text encodings. It is nil until the schema has been
	// checked, which relays, inboxes and the doctor do first.
	encodings atomic.Pointer[encodings]
}

var (
	_ driver.Driver      = (*Driver)(nil)
	_ driver.Debezium    = (*Driver)(nil)
	_ driver.Importer    = (*Driver)(nil)
	_ driver.MultiTenant = (*Driver)(nil)
)

// New returns a driver on the application's pool. It does not touch the database.
func New(pool *primary.Pool, config Config) *Driver {
	names := newNames(config.Tables)
	return &Driver{config: config, names: names, inserts: newInserts(names, config.LockKeys), pool: pool}
}

// withPrimary runs a short call on one connection, and gives it up if another server becomes
// the primary meanwhile. A job that may take any time, such as a migration, uses the pool directly.
func (d *Driver) withPrimary(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	return d.pool.Follow(ctx, func(ctx context.Context) error {
		return d.pool.Use(ctx, func(conn *pgx.Conn) error { return use(ctx, conn) })
	})
}
