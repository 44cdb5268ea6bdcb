// Package inbox makes each event take effect once in a consumer's database. It records
// the consumer's name and the event's id in the transaction that runs the handler, so
// both commit or neither does, and a duplicate finds the record.
//
// A message whose handler fails is parked in the database and tried again later, with
// the later messages of its key behind it, while other keys flow.
package inbox

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/store"
)

// Handler applies a message in a transaction, where it may also enqueue follow-up
// events. It must not commit or roll back. Messages of different keys may be handled
// at the same time.
//
// An error rolls the transaction back and costs the message an attempt; see
// [Permanent] and [Outage] for the two exceptions. A panic counts as an error.
type Handler[Tx any] func(ctx context.Context, tx Tx, msg *message.Message) error

// Inbox is one consumer's inbox, with transactions of type Tx. It is safe for concurrent use.
type Inbox[Tx any] struct {
	store  *store.Store
	intake driver.Inbox
	config Config
	// pool is the one that transact uses, which need not be the store's.
	pool     *primary.Pool
	transact transactor[Tx]

	database, pruner     *retry.FailureLog
	retries, deadLetters rate.Sometimes
}

var errNil = errors.New("outbox: an inbox needs a store and a database handle")

// New returns an inbox whose handlers get a pgx transaction. The store must be on the
// same database, and migrated. It does not touch the database.
func New(events *store.Store, pool *pgxpool.Pool, config Config) (*Inbox[pgx.Tx], error) {
	if pool == nil {
		return nil, errNil
	}
	own := primary.OnPgx(pool)
	return newInbox(events, own, config, func(ctx context.Context, body func(pgx.Tx, driver.Exec) error) error {
		return own.Use(ctx, func(conn *pgx.Conn) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				return body(tx, func(ctx context.Context, sql string, args ...any) (int64, error) {
					tag, err := tx.Exec(ctx, sql, args...)
					return tag.RowsAffected(), err
				})
			})
		})
	})
}

// NewSQL is [New] for database/sql, with the "pgx" driver.
func NewSQL(events *store.Store, db *sql.DB, config Config) (*Inbox[*sql.Tx], error) {
	if db == nil {
		return nil, errNil
	}
	return newInbox(events, primary.OnSQL(db), config, onSQL(func(ctx context.Context, body func(*sql.Tx, store.SQLTx) error) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // It has no effect after Commit, and the first error says more.
		if err := body(tx, tx); err != nil {
			return err
		}
		return tx.Commit()
	}))
}

// NewWith is [New] for a library on top of database/sql. Transact must call body in a
// new transaction, with the library's handle and the plain one, and commit if body
// returns nil. For GORM, package ormadapter does that. Use the store's own pool, which is the
// one that is emptied after a failover.
func NewWith[Tx any](events *store.Store, transact func(ctx context.Context, body func(Tx, store.SQLTx) error) error, config Config) (*Inbox[Tx], error) {
	if transact == nil {
		return nil, errNil
	}
	return newInbox(events, nil, config, onSQL(transact))
}

// transactor calls body in a new transaction, and commits if that returns nil.
type transactor[Tx any] func(ctx context.Context, body func(Tx, driver.Exec) error) error

func onSQL[Tx any](transact func(context.Context, func(Tx, store.SQLTx) error) error) transactor[Tx] {
	return func(ctx context.Context, body func(Tx, driver.Exec) error) error {
		return primary.Explain(transact(ctx, func(tx Tx, plain store.SQLTx) error {
			return body(tx, func(ctx context.Context, sql string, args ...any) (int64, error) {
				result, err := plain.ExecContext(ctx, sql, args...)
				if err != nil {
					return 0, err
				}
				return result.RowsAffected()
			})
		}))
	}
}

// newInbox takes the pool that transact uses, or nil if that is the store's.
func newInbox[Tx any](events *store.Store, own *primary.Pool, config Config, transact transactor[Tx]) (*Inbox[Tx], error) {
	if events == nil {
		return nil, errNil
	}
	pool := events.Source().(primary.Holder).Pool() //nolint:forcetypeassert // The store's always is.
	if own != nil {
		pool = own.Beside(pool)
	}
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	return &Inbox[Tx]{
		store: events, intake: driver.Of(events).Inbox(config.Consumer), config: config, pool: pool, transact: transact,
		database: retry.NewFailureLog(config.Logger, "outbox: messages cannot be handled; they stay where they are", "outbox: handling messages again"),
		pruner:   retry.NewFailureLog(config.Logger, "outbox: pruning the inbox failed", "outbox: pruning the inbox again"),
		retries:  rate.Sometimes{First: 10, Interval: 10 * time.Second}, deadLetters: rate.Sometimes{First: 10, Interval: 10 * time.Second},
	}, nil
}

// Once runs handle in a transaction that records the id, and reports whether it did.
// It does nothing for an id that is recorded, and waits for a call with the same id
// that is under way. An empty id is never taken for a duplicate.
//
// It only drops duplicates: the error is the caller's, and so are retries, order,
// calling [Inbox.Prune], and a deadline on ctx that ends a call to a server that has hung.
func (in *Inbox[Tx]) Once(ctx context.Context, id string, handle func(Tx) error) (handled bool, err error) {
	ref := refOf("", id, "")
	err = in.transact(ctx, func(tx Tx, exec driver.Exec) (err error) {
		if handled, err = in.intake.Claim(ctx, exec, ref); !handled {
			return err
		}
		return handle(tx)
	})
	in.pool.DropIfReadOnly(err)
	return handled && err == nil, err
}

// Prune deletes the consumer's records past [Config.Retention], and returns their
// number. A running subscription does that by itself.
func (in *Inbox[Tx]) Prune(ctx context.Context) (int64, error) {
	return in.intake.Prune(ctx, in.config.Retention)
}

// refOf gives UUIDs to a stranger's id and key, which may be any bytes or none. Stored
// records depend on how.
func refOf(topic, messageID, aggregateID string) driver.MessageRef {
	id, err := uuid.Parse(messageID)
	switch {
	case messageID == "" || err == nil && id == uuid.Nil:
		id = uuid.New()
	case err != nil:
		id = uuid.NewSHA1(uuid.Nil, []byte(messageID))
	}
	if aggregateID == "" {
		return driver.MessageRef{ID: id, Topic: topic, Key: id}
	}
	return driver.MessageRef{ID: id, Topic: topic, Key: uuid.NewSHA1(uuid.Max, []byte(aggregateID))}
}
