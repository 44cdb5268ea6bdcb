// Package store keeps outbox events in a database. It migrates the
// tables, enqueues events on the caller's transaction and feeds a forwarder.
//
// [New] and [NewSQL] make a store on PostgreSQL 14 or later, where everything works in every pgx exec mode and behind a
// pooler in transaction mode. The packages mysql and sqlite, below this one, make stores on those databases.
package store

import (
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/source"
)

// Store is one outbox. It is safe for concurrent use, and holds no resources of
// its own: the caller closes the pool.
//
// When PostgreSQL fails over, the store closes the pool's connections, which lead to the
// former primary. For new ones to find its successor, give the pool connect_timeout=5 and, if
// it has several hosts, target_session_attrs=read-write.
type Store struct {
	config Config
	// db has all the SQL. The methods of Store check their input, and call it.
	db driver.Driver
}

// New returns a store on a pgx pool. It does not touch the database.
func New(pool *pgxpool.Pool, config Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	return onPostgres(primary.OnPgx(pool), config)
}

// NewSQL returns a store on a database/sql pool for PostgreSQL. It does not touch the database.
// [Store.EnqueueSQL] works with any PostgreSQL driver; all else needs pgx's.
func NewSQL(db *sql.DB, config Config) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	return onPostgres(primary.OnSQL(db), config)
}

func onPostgres(pool *primary.Pool, config Config) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	db := postgres.New(pool, postgres.Config{Tables: config.tables(), Migrations: migrations, LockKeys: config.LockKeys})
	return &Store{config: config, db: db}, nil
}

var errNilDB = errors.New("outbox: the database handle is nil")

// OnDriver is how the packages mysql and sqlite make a store. Applications have no use
// for it, and it is not covered by the compatibility promise.
func OnDriver(db *sql.DB, config Config, open func(driver.Config) (driver.Driver, error)) (*Store, error) {
	if db == nil {
		return nil, errNilDB
	}
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	opened, err := open(config.forDriver())
	if err != nil {
		return nil, err
	}
	return &Store{config: config, db: opened}, nil
}

// Config returns the store's settings, with the defaults filled in.
func (s *Store) Config() Config { return s.config }

// Source is how this module's other packages reach the store. Applications have no use
// for it, and what it returns is not covered by the compatibility promise.
func (s *Store) Source() source.Source { return s.db }
