package ormadapter

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
	"github.com/outbox/outbox/store/sqlite"
)

// Outbox enqueues events on a service's GORM connection. It is also a GORM plugin, which enqueues the
// events of models as their rows are written. It is safe for concurrent use.
type Outbox struct {
	db    *gorm.DB
	store *store.Store
	// receipts enqueues the events that models have recorded, and returns a receipt: a token by which the
	// model's next write can ask whether they committed.
	receipts driver.Receipts
	// enqueue is for all other events. It returns no receipt, and so needs no database privilege but INSERT.
	enqueue func(context.Context, store.SQLTx, ...outbox.Event) error
	cancel  func(context.Context, store.SQLTx, string) (bool, error)
	dialect driver.Dialect

	emitters emitters
}

// standIn takes the place of a real store in users' tests. outboxtest.OnGORM registers it as a GORM plugin.
type standIn interface {
	driver.Receipts
	EnqueueSQL(ctx context.Context, tx store.SQLTx, events ...outbox.Event) error
	CancelSQL(ctx context.Context, tx store.SQLTx, name string) (bool, error)
}

var storeOfDialect = map[string]func(*sql.DB, store.Config) (*store.Store, error){
	"postgres": store.NewSQL, "mysql": mysql.New, "sqlite": sqlite.New,
}

// New returns an outbox that shares db's connection pool, on PostgreSQL, MySQL, MariaDB or SQLite.
// It does not touch the database.
func New(db *gorm.DB, config store.Config) (*Outbox, error) {
	if db == nil {
		return nil, errors.New("outbox: the GORM handle is nil")
	}
	fake, isTest := db.Plugins[driver.StandInPlugin].(standIn)
	newStore := storeOfDialect[db.Name()]
	if isTest {
		newStore = store.NewSQL // The stand-in plays PostgreSQL, whose settings the test may have.
	}
	if newStore == nil {
		return nil, fmt.Errorf(`outbox: the GORM dialect is %q; use "postgres", "mysql" or "sqlite"`, db.Name())
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("outbox: get GORM's connection pool: %w", err)
	}
	events, err := newStore(pool, config)
	if err != nil {
		return nil, err
	}
	if isTest {
		return &Outbox{db: db, store: events, receipts: fake, enqueue: fake.EnqueueSQL, cancel: fake.CancelSQL}, nil
	}
	database := driver.Of(events)
	rules := driver.Rules{MaxPayloadBytes: events.Config().MaxPayloadBytes, Validators: config.Validators}
	return &Outbox{
		db: db, store: events, receipts: rules.Guard(database), dialect: database.Dialect(),
		enqueue: events.EnqueueSQL, cancel: events.CancelSQL,
	}, nil
}

// Store returns the [store.Store] that holds the outbox's tables, to migrate it or hand it to a forwarder.
func (o *Outbox) Store() *store.Store { return o.store }

// Inbox returns an inbox, which records each incoming message so as to handle it only once. Its handlers get a
// GORM transaction. Models that they write and events that they enqueue commit with the record of the message.
func (o *Outbox) Inbox(config inbox.Config) (*inbox.Inbox[*gorm.DB], error) {
	return inbox.NewWith(o.store, func(ctx context.Context, body func(*gorm.DB, store.SQLTx) error) error {
		return o.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			transaction, err := transactionOf(tx)
			if err != nil {
				return err
			}
			return body(tx, transaction)
		})
	}, config)
}

// Enqueue adds events to the transaction that tx is in, with tx's context. It is otherwise like [store.Store.Enqueue]. The
// handle tx must come from db.Transaction, from db.Begin or from a GORM hook; any other handle gets [outbox.ErrNotTransaction].
//
// Enqueue does not change the handle, and ignores its clauses, such as Table and Where.
// In a DryRun session it writes nothing.
func (o *Outbox) Enqueue(tx *gorm.DB, events ...outbox.Event) error {
	return inTransactionOf(tx, func(ctx context.Context, tx store.SQLTx) error { return o.enqueue(ctx, tx, events...) })
}

// Cancel takes back the scheduled event of a name, in the transaction that tx is in. It is otherwise
// like [store.Store.Cancel], and takes the same handles as [Outbox.Enqueue].
func (o *Outbox) Cancel(tx *gorm.DB, name string) (inTime bool, err error) {
	err = inTransactionOf(tx, func(ctx context.Context, tx store.SQLTx) (err error) {
		inTime, err = o.cancel(ctx, tx, name)
		return err
	})
	return inTime, err
}

// inTransactionOf calls write with a GORM handle's context and transaction, unless the handle is in a DryRun session.
func inTransactionOf(tx *gorm.DB, write func(context.Context, store.SQLTx) error) error {
	if tx == nil || tx.Statement == nil {
		return fmt.Errorf("%w: the GORM handle is nil", outbox.ErrNotTransaction)
	}
	if tx.DryRun {
		return nil
	}
	transaction, err := transactionOf(tx)
	if err == nil {
		err = write(tx.Statement.Context, transaction)
	}
	if err != nil {
		return errors.Join(err, tx.Error)
	}
	return nil
}

var errNoTransaction = fmt.Errorf(
	"%w: use the handle that db.Transaction passes; with SkipDefaultTransaction, hooks need one too", outbox.ErrNotTransaction)

// transactionOf returns the database/sql transaction that a GORM handle is in, or errNoTransaction.
func transactionOf(tx *gorm.DB) (driver.QueryTx, error) {
	// The transaction is in Statement.ConnPool. The field tx.ConnPool is the pool, whose writes survive a rollback.
	transaction, _ := tx.Statement.ConnPool.(driver.QueryTx)
	// With PrepareStmt, GORM wraps the transaction. The wrapper would prepare the outbox's statements on
	// the server, and after a failed Begin it has no transaction inside, so it is unwrapped.
	for {
		wrapper, isWrapped := transaction.(*gorm.PreparedStmtTX)
		if !isWrapped || wrapper == nil {
			break
		}
		transaction = wrapper.Tx
	}
	if transaction == nil {
		return nil, errNoTransaction
	}
	return transaction, nil
}
