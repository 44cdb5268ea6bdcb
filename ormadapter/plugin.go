package ormadapter

import (
	"errors"
	"fmt"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// Name implements [gorm.Plugin].
func (*Outbox) Name() string { return "outbox" }

// Initialize implements [gorm.Plugin]. Pass the outbox to db.Use instead of calling it.
func (o *Outbox) Initialize(db *gorm.DB) error {
	if db.Name() != o.db.Name() {
		return fmt.Errorf("outbox: the GORM dialect is %q, and the outbox was made for %q", db.Name(), o.db.Name())
	}
	type register func(name string, callback func(*gorm.DB)) error
	var errs []error
	// Each step is placed by what follows it. One placed by what precedes it would run after COMMIT.
	add := func(change outbox.Change, beforeHooks, beforeSQL, afterSQL, beforeCommit, last register) {
		errs = append(errs,
			beforeHooks("outbox:begin", func(db *gorm.DB) { o.begin(db, change) }),
			beforeSQL("outbox:look", during((*write).lookAhead)),
			afterSQL("outbox:note", during((*write).noteWritten)),
			beforeCommit("outbox:enqueue", during((*write).enqueue)),
			last("outbox:finish", finish))
	}
	const commit, associations = "gorm:commit_or_rollback_transaction", "gorm:save_after_associations"
	c, u, d := db.Callback().Create(), db.Callback().Update(), db.Callback().Delete()
	add(outbox.Created, c.Before("gorm:before_create").Register, c.Before("gorm:create").Register,
		c.Before(associations).Register, c.Before(commit).Register, c.Register)
	add(outbox.Updated, u.Before("gorm:before_update").Register, u.Before("gorm:update").Register,
		u.Before(associations).Register, u.Before(commit).Register, u.Register)
	add(outbox.Deleted, d.Before("gorm:before_delete").Register, d.Before("gorm:delete").Register,
		d.Before("gorm:after_delete").Register, d.Before(commit).Register, d.Register)
	return errors.Join(append(errs,
		c.Replace("gorm:create", withReadBack(c.Get("gorm:create"))),
		u.Replace("gorm:update", withReadBack(u.Get("gorm:update"))),
		d.Replace("gorm:delete", withReadBack(d.Get("gorm:delete"))))...)
}

// writeKey finds a statement's write among its settings, which GORM copies to the
// statements that save its associations.
const writeKey = "outbox:write"

var writes atomic.Uint64

// write is one Create, Update or Delete.
type write struct {
	box    *Outbox
	db     *gorm.DB
	number uint64
	change outbox.Change
	kind   modelKind
	// emitter is the model whose table is written, if that is an [outbox.Emitter], even if the
	// statement names only the table. With perRow set, it was passed to EmitPerRow.
	emitter *schema.Schema
	perRow  bool

	// root enqueues for a whole tree of associations, so that events follow the order of
	// their rows and come after every row lock.
	root          *write
	isAssociation bool
	// pool is what the statement had before a transaction was begun for it here.
	pool gorm.ConnPool

	before lookedAhead
	// wasWrapped is false if a later plugin has put a callback of its own in place of withReadBack's.
	wasWrapped bool
	// stored is the rows that the statement wrote, unless reading is readNothing.
	reading reading
	stored  []storedRow
	// setsKey is true if an update of models with an Or assigns to a column of the primary key.
	setsKey bool
	// written is the rows whose events are due. Only a root has any.
	written []row
	// idle is the models of an update that had no column to set.
	idle []row
	// wroteAssociation is true once a row of any kind was written on this one's behalf.
	wroteAssociation bool
	enqueued         []*entry
}

func (o *Outbox) begin(db *gorm.DB, change outbox.Change) {
	parent, isAssociation := writeOf(db)
	db.Statement.Settings.Delete(writeKey)
	if db.DryRun {
		return
	}
	w := &write{box: o, db: db, number: writes.Add(1), change: change, isAssociation: isAssociation}
	if w.root = w; isAssociation && parent.root.inTransaction() {
		w.root = parent.root
	}
	db.Statement.Settings.Store(writeKey, w)
	var err error
	if w.kind, err = kindOf(db.Statement.Schema); err != nil {
		_ = db.AddError(err) // It returns what it is given.
	}
	w.emitter, w.perRow = o.emitters.of(db.Statement, w.kind)
	w.stamp(false)
	if db.Error != nil || w.inTransaction() || !w.mayHaveEvents() {
		return
	}
	// SkipDefaultTransaction saves a round trip, and must not cost atomicity.
	if tx := db.Begin(); db.AddError(tx.Error) == nil {
		w.pool, db.Statement.ConnPool = db.Statement.ConnPool, tx.Statement.ConnPool
	}
}

func writeOf(db *gorm.DB) (*write, bool) {
	value, _ := db.Statement.Settings.Load(writeKey)
	w, found := value.(*write)
	return w, found
}

func during(step func(*write) error) func(*gorm.DB) {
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

// fail ends the write. A caller who ignores the error must not be able to commit a row without its events.
func (w *write) fail(err error) {
	_ = w.db.AddError(err) // It returns what it is given.
	if tx, err := transactionOf(w.db); err == nil {
		w.box.receipts.Abort(w.db.Statement.Context, tx)
	}
}

func finish(db *gorm.DB) {
	w, found := writeOf(db)
	if !found {
		return
	}
	db.Statement.Settings.Delete(writeKey)
	if w.stamp(true); db.Error != nil && w.change != outbox.Created {
		w.rememberUnsent()
	}
	if db.Error == nil && w.isAssociation {
		w.unstampSkipped()
	}
	if w.pool != nil {
		if db.Error == nil {
			db.Commit()
		} else {
			db.Rollback()
		}
		db.Statement.ConnPool = w.pool
	}
	if db.Error == nil && !w.inTransaction() {
		for _, e := range w.enqueued {
			e.Done = true // The statement's own transaction has committed, so there is no need to ask.
		}
	}
}

func (w *write) inTransaction() bool {
	_, err := transactionOf(w.db)
	return err == nil
}
