// Package store keeps outbox events in PostgreSQL 14 or later. It migrates the
// tables, enqueues events on the caller's transaction and feeds a forwarder.
//
// Everything works in every pgx exec mode and behind a pooler in transaction mode.
package store

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/postgres/primary"
)

// Store is one outbox. It is safe for concurrent use, and holds no resources of
// its own: the caller closes the pool.
//
// When the database fails over, the store closes the pool's connections, which lead to the
// former primary. For new ones to find its successor, give the pool connect_timeout=5 and, if
// it has several hosts, target_session_attrs=read-write.
type Store struct {
	config  Config
	names   names
	inserts inserts
	pool    *primary.Pool
	// encodings is set by every check of the schema, with which relays, inboxes and the doctor begin.
	encodings atomic.Pointer[encodings]
}

// New returns a store on a pgx pool. It does not touch the database.
func New(pool *pgxpool.Pool, config Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	return newStore(config, primary.OnPgx(pool))
}

// NewSQL returns a store on a database/sql pool. It does not touch the database.
// [Store.EnqueueSQL] works with any PostgreSQL driver; all else needs pgx's.
func NewSQL(db *sql.DB, config Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("outbox: the database handle is nil")
	}
	return newStore(config, primary.OnSQL(db))
}

func newStore(config Config, pool *primary.Pool) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	names := newNames(config)
	return &Store{config: config, names: names, inserts: newInserts(names, config.LockKeys), pool: pool}, nil
}

// Config returns the store's settings, with the defaults filled in.
func (s *Store) Config() Config { return s.config }

// withConn runs a job that may take any time, such as a migration, on one connection.
func (s *Store) withConn(ctx context.Context, use func(*pgx.Conn) error) error {
	return s.pool.Use(ctx, use)
}

// withPrimary is withConn for a short call, which is given up if the primary moves meanwhile.
func (s *Store) withPrimary(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	return s.pool.Follow(ctx, func(ctx context.Context) error {
		return s.pool.Use(ctx, func(conn *pgx.Conn) error { return use(ctx, conn) })
	})
}
