// Package ormadapter enqueues outbox events on GORM transactions.
package ormadapter

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/store"
)

// Outbox is a store on a service's GORM connection. It is safe for concurrent use.
type Outbox struct {
	store *store.Store
}

// New returns an outbox that shares db's connection pool. It does not touch the database.
func New(db *gorm.DB, config store.Config) (*Outbox, error) {
	if db == nil {
		return nil, errors.New("outbox: the GORM handle is nil")
	}
	if dialect := db.Name(); dialect != "postgres" {
		return nil, fmt.Errorf("outbox: the GORM dialect is %q; only \"postgres\" is supported", dialect)
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("outbox: get GORM's connection pool: %w", err)
	}
	events, err := store.NewSQL(pool, config)
	if err != nil {
		return nil, err
	}
	return &Outbox{store: events}, nil
}

// Store returns the store, to migrate it or hand it to a forwarder.
func (o *Outbox) Store() *store.Store { return o.store }

// Enqueue adds events to the transaction that tx is in, with tx's context. It is
// otherwise like [store.Store.Enqueue]. The handle comes from db.Transaction, from
// db.Begin or from a hook; any other gets [outbox.ErrNotTransaction].
//
// It leaves the handle as it is, and ignores clauses such as Table and Where. In a
// DryRun session it writes nothing.
func (o *Outbox) Enqueue(tx *gorm.DB, events ...outbox.Event) error {
	if tx == nil || tx.Statement == nil {
		return fmt.Errorf("%w: the GORM handle is nil", outbox.ErrNotTransaction)
	}
	if tx.DryRun {
		return nil
	}
	// Only Statement.ConnPool is the transaction. Writes through tx.ConnPool survive a rollback.
	transaction, ok := tx.Statement.ConnPool.(store.SQLTx)
	if !ok {
		return fmt.Errorf("%w: use the handle that db.Transaction passes; with SkipDefaultTransaction, hooks need one too", outbox.ErrNotTransaction)
	}
	// PrepareStmt's wrapper would prepare on the server, and can hide a failed Begin.
	if prepared, ok := transaction.(*gorm.PreparedStmtTX); ok && prepared != nil {
		transaction = prepared.Tx
	}
	if err := o.store.EnqueueSQL(tx.Statement.Context, transaction, events...); err != nil {
		return errors.Join(err, tx.Error)
	}
	return nil
}
