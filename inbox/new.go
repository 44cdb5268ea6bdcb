package inbox

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/store"
)

var errNil = errors.New("outbox: an inbox needs a store and a database handle")

// transactor calls body in a new transaction, and commits if that returns nil. It passes the
// transaction twice: as the handler takes it, and as the driver does.
type transactor[Tx any] func(ctx context.Context, body func(Tx, driver.Tx) error) error

// New returns an inbox whose handlers get a pgx transaction. The store must be on the
// same database, and migrated. It does not touch the database.
func New(events *store.Store, pool *pgxpool.Pool, config Config) (*Inbox[pgx.Tx], error) {
	if events == nil || pool == nil {
		return nil, errNil
	}
	db, err := driver.As[*postgres.Driver](driver.Of(events), "an inbox on a pgx pool")
	if err != nil {
		return nil, err
	}
	handlerPool := db.PgxHandlerPool(pool)
	return newInbox(events, handlerPool, handlerPool.Transact, config)
}

// NewSQL is [New] for database/sql: on MySQL, on SQLite, or on PostgreSQL with the "pgx" driver.
func NewSQL(events *store.Store, db *sql.DB, config Config) (*Inbox[*sql.Tx], error) {
	if events == nil || db == nil {
		return nil, errNil
	}
	transact := func(ctx context.Context, body func(*sql.Tx, driver.Tx) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // It has no effect after Commit, and otherwise body's error says more.
		if err := body(tx, tx); err != nil {
			return err
		}
		return tx.Commit()
	}
	return newInbox(events, driver.Of(events).HandlerPool(db), transact, config)
}

// NewWith is [New] for a library on top of database/sql. Transact must call body in a
// new transaction, with the library's handle and the plain one, and commit if body
// returns nil. For GORM, package ormadapter does that. Transact should use the store's
// own pool, since that is the one whose connections are replaced after a failover.
func NewWith[Tx any](
	events *store.Store, transact func(ctx context.Context, body func(Tx, store.SQLTx) error) error, config Config,
) (*Inbox[Tx], error) {
	if events == nil || transact == nil {
		return nil, errNil
	}
	forDriver := func(ctx context.Context, body func(Tx, driver.Tx) error) error {
		return transact(ctx, func(tx Tx, plain store.SQLTx) error { return body(tx, plain) })
	}
	return newInbox(events, driver.Of(events).HandlerPool(nil), forDriver, config)
}

func newInbox[Tx any](events *store.Store, pool driver.HandlerPool, transact transactor[Tx], config Config) (*Inbox[Tx], error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	c := &consumer{
		store: events, config: config, tables: driver.Of(events).Inbox(config.Consumer), pool: pool,
		slowHandler: defaultSlowHandler,
		databaseLog: retry.NewFailureLog(config.Logger,
			"outbox: messages cannot be handled; they stay where they are", "outbox: handling messages again"),
		pruneLog: retry.NewFailureLog(config.Logger, "outbox: pruning the inbox failed", "outbox: pruning the inbox again"),
		upkeepLog: retry.NewFailureLog(config.Logger,
			"outbox: the consumer cannot report its state", "outbox: the consumer reports its state again"),
		retryLog:      rate.Sometimes{First: 10, Interval: 10 * time.Second},
		deadLetterLog: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}
	if size := pool.Size(); size > 0 && transact != nil {
		c.connections = make(delivery.Slots, max(size-spareConnections, 1))
	}
	return &Inbox[Tx]{consumer: c, transact: transact}, nil
}

// spareConnections is how many of a pool's connections concurrent handlers leave free. Parking and reports then go on
// while every handler hangs, and a handler that asks the pool for a second connection gets one in the end.
const spareConnections = 1
