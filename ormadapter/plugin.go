package ormadapter

import (
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
)

// This file adds the plugin's callbacks to GORM, and has the first and the last of them.
// The package comment shows the whole chain in order.

// Name implements [gorm.Plugin].
func (*Outbox) Name() string { return "outbox" }

// Initialize implements [gorm.Plugin]. Pass the outbox to db.Use instead of calling it.
func (o *Outbox) Initialize(db *gorm.DB) error {
	if db.Name() != o.db.Name() {
		return fmt.Errorf("outbox: the GORM dialect is %q, and the outbox was made for %q", db.Name(), o.db.Name())
	}
	const saveAssociations = "gorm:save_after_associations"
	return errors.Join(
		addCallbacks(o, db.Callback().Create(), outbox.Created,
			gormCallbacks{beforeHooks: "gorm:before_create", sql: "gorm:create", afterSQL: saveAssociations}),
		addCallbacks(o, db.Callback().Update(), outbox.Updated,
			gormCallbacks{beforeHooks: "gorm:before_update", sql: "gorm:update", afterSQL: saveAssociations}),
		addCallbacks(o, db.Callback().Delete(), outbox.Deleted,
			gormCallbacks{beforeHooks: "gorm:before_delete", sql: "gorm:delete", afterSQL: "gorm:after_delete"}),
	)
}

// gormCallbacks names three of GORM's own callbacks in a chain: the callback that runs the
// Before hooks, the callback that runs the SQL, and the callback that comes next.
type gormCallbacks struct{ beforeHooks, sql, afterSQL string }

// callbackChain is GORM's list of callbacks for one kind of write. GORM exports neither the
// list's type nor the type that Before returns, so both are described here by their methods.
type callbackChain[Position registrar] interface {
	registrar
	Before(name string) Position
	Get(name string) func(*gorm.DB)
	Replace(name string, callback func(*gorm.DB)) error
}

type registrar interface {
	Register(name string, callback func(*gorm.DB)) error
}

// addCallbacks puts the plugin's callbacks in one of GORM's chains. It places them with Before and never
// with After, because GORM puts a callback that is placed with After at the end of the chain, past COMMIT.
func addCallbacks[P registrar](o *Outbox, chain callbackChain[P], change outbox.Change, names gormCallbacks) error {
	return errors.Join(
		chain.Before(names.beforeHooks).Register("outbox:begin", func(db *gorm.DB) { o.begin(db, change) }),
		chain.Before(names.sql).Register("outbox:look", asCallback((*write).takeSnapshot)),
		chain.Before(names.afterSQL).Register("outbox:note", asCallback((*write).noteWritten)),
		chain.Before("gorm:commit_or_rollback_transaction").Register("outbox:enqueue", enqueue),
		chain.Register("outbox:finish", finish),
		chain.Replace(names.sql, withReadBack(chain.Get(names.sql))),
	)
}

// asCallback makes a GORM callback of one step of a [write], which is the state that the callbacks share
// during one Create, Update or Delete. The step is skipped in a dry run and after an earlier error. An
// error from the step fails the write and aborts its transaction.
func asCallback(step func(*write) error) func(*gorm.DB) {
	return func(db *gorm.DB) {
		w, found := writeOf(db)
		if !found || db.Error != nil {
			return
		}
		if err := step(w); err != nil {
			w.fail(err)
		}
	}
}

// begin is the plugin's first callback. It attaches a new write to the statement, and makes sure
// that a write which may have events runs in a transaction.
func (o *Outbox) begin(db *gorm.DB, change outbox.Change) {
	// A statement that saves an association starts with a copy of its parent statement's settings, so the
	// write found in them is the parent's.
	parent, isAssociation := writeOf(db)
	db.Statement.Settings.Delete(writeKey)
	if db.DryRun {
		return
	}
	w := &write{plugin: o, db: db, number: writeCounter.Add(1), change: change, isAssociation: isAssociation}
	w.root = w
	if isAssociation && parent.root.inTransaction() {
		w.root = parent.root
	}
	db.Statement.Settings.Store(writeKey, w)

	var err error
	if w.kind, err = kindOf(db.Statement.Schema); err != nil {
		_ = db.AddError(err) // AddError only returns the statement's error.
	}
	w.emitter, w.perRow = o.emitters.lookUp(db.Statement, w.kind)
	w.tagNewEntries(byCaller)
	if db.Error != nil || w.inTransaction() || !w.mayHaveEvents() {
		return
	}
	// GORM has begun no transaction, as with SkipDefaultTransaction. The row and its events must still be atomic.
	tx := db.Begin()
	if db.AddError(tx.Error) == nil {
		w.originalPool = db.Statement.ConnPool
		db.Statement.ConnPool = tx.Statement.ConnPool
	}
}

// enqueue is the plugin's callback just before GORM's commit or rollback.
func enqueue(db *gorm.DB) {
	asCallback((*write).enqueue)(db)
	if w, found := writeOf(db); found {
		w.errBeforeEnd = db.Error
	}
}

// finish is the plugin's last callback. It runs after GORM's own commit or rollback, whether or not the write has
// failed, and leaves the models' entries (the events that they have recorded) ready for the models' next write.
func finish(db *gorm.DB) {
	w, found := writeOf(db)
	if !found {
		return
	}
	db.Statement.Settings.Delete(writeKey)
	w.tagNewEntries(byHook) // Marks what hooks recorded. The enqueue step does so too, but a failed write skips it.
	if db.Error != nil && len(w.written) > 0 && w.plugin.dialect.CommitsAfterFailure {
		w.abort() // A hook or an association has failed after rows were written, and a caller could commit those.
	}
	if db.Error != nil && w.change != outbox.Created {
		w.buildForRetry()
	}
	if db.Error == nil && w.isAssociation {
		w.untagSkippedAssociations()
	}
	if w.originalPool != nil { // The plugin's begin callback began this transaction, so the plugin ends it.
		if db.Error == nil {
			db.Commit()
		} else {
			db.Rollback()
		}
		db.Statement.ConnPool = w.originalPool
	}
	if w.errBeforeEnd != nil && errors.Is(db.Error, sql.ErrTxDone) {
		// The outbox had rolled back already, and GORM's complaint of that would hide the cause from errors.Is.
		db.Error = w.errBeforeEnd
	}
	if db.Error == nil && !w.inTransaction() {
		// The statement had a transaction to itself, and that has committed. Its entries are settled, or
		// finished with, so that no later write need ask the database whether they committed.
		for _, e := range w.enqueued {
			e.Settled = true
		}
	}
}
