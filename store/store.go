// Package store keeps outbox events in PostgreSQL 14 or later. It migrates the
// tables, enqueues events on the caller's transaction and feeds a forwarder.
//
// Everything works in every pgx exec mode and behind a pooler in transaction mode.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// Store is one outbox. It is safe for concurrent use, and holds no resources of
// its own: the caller closes the pool.
type Store struct {
	config   Config
	names    names
	inserts  inserts
	withConn func(ctx context.Context, use func(*pgx.Conn) error) error
	// pool is nil for database/sql.
	pool *pgxpool.Pool
}

// New returns a store on a pgx pool. It does not touch the database.
func New(pool *pgxpool.Pool, config Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	return newStore(config, pool, func(ctx context.Context, use func(*pgx.Conn) error) error {
		return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return use(conn.Conn()) })
	})
}

// NewSQL returns a store on a database/sql pool. It does not touch the database.
// [Store.EnqueueSQL] works with any PostgreSQL driver; all else needs pgx's.
func NewSQL(db *sql.DB, config Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("outbox: the database handle is nil")
	}
	return newStore(config, nil, func(ctx context.Context, use func(*pgx.Conn) error) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Raw(func(driverConn any) error {
			pgxConn, ok := driverConn.(*stdlib.Conn)
			if !ok {
				return fmt.Errorf("%w: the driver's connection is a %T; open the database with the \"pgx\" driver, or use store.New",
					errors.ErrUnsupported, driverConn)
			}
			return use(pgxConn.Conn())
		})
	})
}

func newStore(config Config, pool *pgxpool.Pool, withConn func(context.Context, func(*pgx.Conn) error) error) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	names := newNames(config)
	return &Store{config: config, names: names, inserts: newInserts(names, config.LockKeys), withConn: withConn, pool: pool}, nil
}

// Config returns the store's settings, with the defaults filled in.
func (s *Store) Config() Config { return s.config }

// connConfig returns the settings for a connection outside the pool. Only pgx's pool shows
// its hook, which may fetch a password that expires.
func (s *Store) connConfig(ctx context.Context) (config *pgconn.Config, err error) {
	if s.pool != nil {
		settings := s.pool.Config()
		if settings.BeforeConnect != nil {
			err = settings.BeforeConnect(ctx, settings.ConnConfig)
		}
		return &settings.ConnConfig.Config, err
	}
	err = s.withConn(ctx, func(conn *pgx.Conn) error {
		config = conn.Config().Config.Copy()
		return nil
	})
	return config, err
}
