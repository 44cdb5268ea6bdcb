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
}

// New returns a store on a pgx pool. It does not touch the database.
func New(pool *pgxpool.Pool, config Config) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	return newStore(config, func(ctx context.Context, use func(*pgx.Conn) error) error {
		return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return use(conn.Conn()) })
	})
}

// NewSQL returns a store on a database/sql pool. It does not touch the database.
// [Store.EnqueueSQL] works with any PostgreSQL driver; all else needs pgx's.
func NewSQL(db *sql.DB, config Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("outbox: the database handle is nil")
	}
	return newStore(config, func(ctx context.Context, use func(*pgx.Conn) error) error {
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

func newStore(config Config, withConn func(context.Context, func(*pgx.Conn) error) error) (*Store, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	names := newNames(config)
	return &Store{config: config, names: names, inserts: newInserts(names, config.LockKeys), withConn: withConn}, nil
}

// Config returns the store's settings, with the defaults filled in.
func (s *Store) Config() Config { return s.config }
