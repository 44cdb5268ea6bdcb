package ormadapter

import (
	"reflect"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// write is the state that the plugin's callbacks share during one Create, Update or Delete.
type write struct {
	plugin *Outbox
	db     *gorm.DB
	// number is unique in this process, and higher for a write that began later. It is never zero.
	number uint64
	change outbox.Change
	// kind says whether the statement's model records events or derives them from its state, and whether it has hooks.
	kind modelKind
	// emitter is the [outbox.Emitter] whose table is written, or nil. It is set even if the statement names only the table.
	// perRow is true if that model was passed to EmitPerRow, so that even rows for which the caller has no model give events.
	emitter *schema.Schema
	perRow  bool

	// isAssociation is true if GORM made this write to save the associations of another write, its parent.
	isAssociation bool
	// root is the write that enqueues this write's events. That is the write itself, unless it saves
	// associations within its parent's transaction. With one enqueue for a whole tree of associations,
	// events follow the order of their rows, and are inserted after every row has been locked.
	root *write
	// originalPool is the connection pool to give back to the statement when the write ends.
	// It is nil unless the plugin itself began the transaction.
	originalPool gorm.ConnPool

	// before is what was known of the caller's models before the SQL ran.
	before snapshot

	// ranWrapped is true if the SQL ran through withReadBack, the plugin's wrapper around GORM's callback that can read
	// the written rows back with RETURNING. It stays false if a plugin that was added later has replaced that callback.
	ranWrapped bool
	// readBack is how much of each written row was read back (nothing, its key or all columns), and returned holds those rows.
	readBack readBack
	returned []returnedRow
	// wasSplit is true if a Create ran as one statement for each row, as on MySQL. inserted then
	// has the models that were written.
	wasSplit bool
	inserted []row
	// setsKey is true if an update assigns to a column of the primary key. It is worked out only where it matters:
	// on MySQL, and for an update whose condition has an Or, and whose models have every part of their primary keys set.
	setsKey bool

	// written is the rows that this write and its associations wrote, in order. It is filled in only on a
	// write that is its own root.
	written []row
	// unchanged is the models of an update for which GORM ran no SQL, since it had no column to set.
	unchanged []row
	// wroteAssociation is true once an association of this root has written a row, with or without events.
	wroteAssociation bool
	// enqueued is the recorded events that this write has enqueued.
	enqueued []*entry
	// errBeforeEnd is the statement's error as it was before any commit or rollback.
	errBeforeEnd error
}

// writeCounter gives each write its number.
var writeCounter atomic.Uint64

// writeKey is the key of a write in its statement's settings. GORM copies those settings to the statements
// that save associations, which is how those statements find their parent write.
const writeKey = "outbox:write"

func writeOf(db *gorm.DB) (*write, bool) {
	value, _ := db.Statement.Settings.Load(writeKey)
	w, found := value.(*write)
	return w, found
}

// fail gives the statement an error and aborts its transaction, so that a caller who ignores
// the error cannot commit a row without its events.
func (w *write) fail(err error) {
	_ = w.db.AddError(err) // AddError only returns the statement's error.
	w.abort()
}

func (w *write) abort() {
	if tx, err := transactionOf(w.db); err == nil {
		w.plugin.receipts.Abort(w.db.Statement.Context, tx)
	}
}

// requireOpen fails if the database has ended the transaction behind the caller's back, as MySQL
// does after a deadlock. The write's row would then commit by itself.
func (w *write) requireOpen() error {
	_, gormBegan := w.db.InstanceGet("gorm:started_transaction")
	isUntouched := (gormBegan || w.originalPool != nil) && !w.kind.hasHooks && len(w.written) == 0 && !w.wroteAssociation
	if !w.plugin.dialect.CommitsAfterFailure || isUntouched {
		return nil
	}
	tx, err := transactionOf(w.db)
	if err != nil {
		return err
	}
	return driver.Of(w.plugin.store).RequireOpen(w.db.Statement.Context, tx)
}

func (w *write) inTransaction() bool {
	_, err := transactionOf(w.db)
	return err == nil
}

// mayHaveEvents is false only if the write is sure to give no events. It is true for a model that embeds
// [outbox.Recorder] and has GORM hooks even if the model has recorded nothing, since a hook may yet record an event.
func (w *write) mayHaveEvents() bool {
	if w.perRow || w.kind.emits {
		return true
	}
	return w.kind.records && (w.kind.hasHooks || slices.ContainsFunc(w.models(), row.hasEntries))
}

// hasSlice reports whether the caller passed a slice or an array, as opposed to a single value.
func (w *write) hasSlice() bool {
	kind := dereference(w.db.Statement.ReflectValue).Kind()
	return kind == reflect.Slice || kind == reflect.Array
}

// models returns the models that the caller passed, in their present state. It returns none if
// their type neither records nor emits events.
func (w *write) models() []row {
	if !w.kind.givesEvents() {
		return nil
	}
	statement := w.db.Statement
	if w.hasSlice() {
		var models []row
		slice := dereference(statement.ReflectValue)
		for i := range slice.Len() {
			models = w.appendModel(models, slice.Index(i))
		}
		return models
	}
	models := w.appendModel(nil, reflect.ValueOf(statement.Model))
	models = w.appendModel(models, reflect.ValueOf(statement.Dest))
	if len(models) < 2 {
		return models
	}
	return []row{w.combine(models[0], models[1])}
}

// appendModel appends a value to models, if it is of the statement's model type or points to that type.
func (w *write) appendModel(models []row, value reflect.Value) []row {
	modelSchema := w.db.Statement.Schema
	value = dereference(value)
	if !value.IsValid() || value.Type() != modelSchema.ModelType {
		return models
	}
	r := row{value: value, schema: modelSchema, change: w.change, isCopy: !value.CanAddr()}
	if r.isCopy {
		r.value = newModel(modelSchema)
		r.value.Set(value)
	}
	return append(models, r)
}

// combine makes one row of the two structs in a statement such as Model(&model).Updates(&dest), which are
// often the same struct. The row is dest in a Create or if only dest has a primary key, and otherwise
// model. The events that the other struct has recorded are enqueued too.
func (w *write) combine(model, dest row) row {
	ctx := w.db.Statement.Context
	chosen, other := model, dest
	if w.change == outbox.Created || model.primaryKey(ctx) == "" && dest.primaryKey(ctx) != "" {
		chosen, other = dest, model
	}
	if other.log() != chosen.log() {
		chosen.otherLog = other.log()
	}
	return chosen
}

func dereference(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}
