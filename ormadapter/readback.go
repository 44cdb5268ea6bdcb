package ormadapter

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// GORM counts the rows that a statement wrote, and does not say which. Where that matters
// the plugin reads them back: it lets GORM build the statement, and runs it with more
// columns after those that GORM or the caller asked for.
//
//	UPDATE users SET ... RETURNING name, false AS outbox_updated, *
//
// GORM scans the columns before outbox_updated into the caller's models, as it would
// without the plugin. The plugin scans the rest into models of its own.

// updatedColumn says of each returned row whether an upsert updated it.
const updatedColumn = "outbox_updated"

// reading is how much of each written row the plugin reads back.
type reading int

const (
	readNothing reading = iota
	readKeys
	readWholeRows
)

// storedRow is a row as the database returned it.
type storedRow struct {
	row
	// fields are those that were read.
	fields []*schema.Field
	// updated is true if the database says that an upsert updated the row. See markConflicts.
	updated bool
}

// withReadBack wraps the GORM callback that builds and runs a statement.
func withReadBack(callback func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		w, found := writeOf(db)
		if found && db.Error == nil {
			w.wasWrapped, w.reading = true, w.chooseReading()
		}
		if !found || w.reading == readNothing {
			callback(db)
		} else if updated := w.build(callback); db.Error == nil && db.Statement.SQL.Len() > 0 {
			w.run(updated)
		}
	}
}

// build has GORM write the statement's SQL without running it, and returns the expression for updatedColumn.
func (w *write) build(callback func(*gorm.DB)) (updated string) {
	updated = "false"
	if _, isUpsert := w.onConflict(); isUpsert && w.reportsConflicts() {
		defer w.markConflicts()()
		updated = w.box.dialect.ConflictWasMarked
	}
	shared, dry := w.db.Config, *w.db.Config
	dry.DryRun = true
	if w.before.wholeKeys && w.before.hasOr {
		dry.ClauseBuilders = w.watchAssignments(shared.ClauseBuilders)
	}
	w.db.Config = &dry
	defer func() { w.db.Config = shared }()
	callback(w.db)
	return updated
}

// watchAssignments returns clause builders that note setsKey. GORM has a SET clause only while it builds the statement.
func (w *write) watchAssignments(builders map[string]clause.ClauseBuilder) map[string]clause.ClauseBuilder {
	watching := map[string]clause.ClauseBuilder{}
	maps.Copy(watching, builders)
	watching["SET"] = func(c clause.Clause, builder clause.Builder) {
		set, _ := c.Expression.(clause.Set)
		w.setsKey = slices.ContainsFunc(set, func(assignment clause.Assignment) bool {
			return slices.Contains(w.db.Statement.Schema.PrimaryFieldDBNames, assignment.Column.Name)
		})
		if build, found := builders["SET"]; found {
			build(c, builder)
		} else {
			c.Build(builder)
		}
	}
	return watching
}

func (w *write) run(updated string) {
	statement := w.db.Statement
	_, returns := w.returning()
	if returns {
		statement.SQL.WriteString(", ")
	} else {
		statement.SQL.WriteString(" RETURNING ")
	}
	model, columns := statement.Schema, []string{updated + " AS " + updatedColumn}
	if w.reading == readWholeRows {
		model, columns = w.emitter, append(columns, w.allColumns())
	} else {
		for _, name := range model.PrimaryFieldDBNames {
			columns = append(columns, statement.Quote(clause.Column{Table: w.qualifier(), Name: name}))
		}
	}
	statement.SQL.WriteString(strings.Join(columns, ", "))
	rows, err := statement.ConnPool.QueryContext(statement.Context, statement.SQL.String(), statement.Vars...)
	if w.db.AddError(err) != nil {
		return
	}
	err = w.scan(rows, model)
	if failure := cmp.Or(rows.Close(), rows.Err()); w.db.Error == nil {
		_ = w.db.AddError(failure) // It returns what it is given.
	}
	if err != nil {
		w.fail(fmt.Errorf("outbox: read back the rows of %s: %w", model.Name, err))
	}
	if result := statement.Result; result != nil {
		if result.RowsAffected = w.db.RowsAffected; !returns {
			result.Result = driver.RowsAffected(w.db.RowsAffected)
		}
	}
}

// scan gives GORM its columns of each row, and keeps the others in w.stored.
func (w *write) scan(rows *sql.Rows, model *schema.Schema) error {
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	split := slices.Index(names, updatedColumn)
	var fields []*schema.Field
	for _, name := range names[split+1:] {
		if field := model.LookUpField(name); field != nil && field.Readable {
			fields = append(fields, field)
		}
	}
	reader := w.db.Session(&gorm.Session{NewDB: true, Initialized: true})
	ours := &columnRange{Rows: rows, names: names, from: split + 1, to: len(names)}
	theirs := &columnRange{Rows: rows, names: names, to: split, onRow: func() {
		stored := storedRow{row: row{value: newModel(model), schema: model, change: w.change}, fields: fields}
		reader.Statement.Schema, reader.Statement.Dest, reader.Statement.ReflectValue = model, stored.model(), stored.value
		gorm.Scan(ours, reader, gorm.ScanInitialized)
		stored.updated = ours.updated
		w.stored = append(w.stored, stored)
	}}
	scanned := split > 0 && w.scanAsGORMDoes(theirs)
	for theirs.Next() {
		// Next keeps each row. GORM stops at the first if it has only one model to fill.
	}
	if !scanned {
		w.db.RowsAffected = int64(len(w.stored))
	}
	return reader.Error
}

// scanAsGORMDoes fills the caller's models as GORM's own callbacks do. It reports false if there are none to fill.
func (w *write) scanAsGORMDoes(rows gorm.Rows) bool {
	statement := w.db.Statement
	if !statement.ReflectValue.CanAddr() && (w.change == outbox.Updated || w.change == outbox.Deleted && !w.hasList()) {
		return false // The generic API passes its model by value.
	}
	if dest := statement.Dest; w.change == outbox.Updated {
		statement.Dest = statement.ReflectValue.Addr().Interface()
		defer func() { statement.Dest = dest }()
	}
	gorm.Scan(rows, w.db, w.scanMode())
	return true
}

// scanMode is how GORM scans the statement's rows. Without ScanUpdate it replaces a slice's elements with fresh ones.
func (w *write) scanMode() (mode gorm.ScanMode) {
	if !w.returnsAllColumns() {
		mode = gorm.ScanUpdate
	}
	if conflict, isUpsert := w.onConflict(); isUpsert && conflict.DoNothing {
		mode |= gorm.ScanOnConflictDoNothing
	} else if isUpsert {
		mode |= gorm.ScanUpdate
	}
	return mode
}

// returning is the statement's RETURNING clause, unless the dialect leaves that out.
func (w *write) returning() (clause.Returning, bool) {
	returning, found := w.db.Statement.Clauses["RETURNING"]
	columns, _ := returning.Expression.(clause.Returning)
	return columns, found && slices.Contains(w.db.Statement.BuildClauses, "RETURNING")
}

func (w *write) returnsAllColumns() bool {
	returning, found := w.returning()
	return found && (len(returning.Columns) == 0 || len(returning.Columns) == 1 && returning.Columns[0].Name == "*")
}

func (w *write) allColumns() string {
	if table := w.qualifier(); table != "" {
		return w.db.Statement.Quote(clause.Table{Name: table}) + ".*"
	}
	return "*"
}

// columnRange is a [gorm.Rows] that shows only the columns from one index up to another.
type columnRange struct {
	*sql.Rows
	names    []string
	from, to int
	// onRow is called as Next reaches each row.
	onRow func()
	// updated is updatedColumn of the row that was last scanned.
	updated bool
}

func (r *columnRange) Columns() ([]string, error) { return slices.Clone(r.names[r.from:r.to]), nil }

func (r *columnRange) ColumnTypes() ([]*sql.ColumnType, error) {
	types, err := r.Rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	return types[r.from:r.to], nil
}

func (r *columnRange) Next() bool {
	found := r.Rows.Next()
	if found {
		r.onRow()
	}
	return found
}

func (r *columnRange) Scan(targets ...any) error {
	all := slices.Repeat([]any{skippedColumn{}}, len(r.names))
	all[slices.Index(r.names, updatedColumn)] = &r.updated
	return r.Rows.Scan(slices.Replace(all, r.from, r.to, targets...)...)
}

type skippedColumn struct{}

func (skippedColumn) Scan(any) error { return nil }
