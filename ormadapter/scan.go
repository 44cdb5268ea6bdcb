package ormadapter

import (
	"database/sql"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// This file scans the result of a statement to whose RETURNING clause the plugin has added columns.
// Each row is scanned twice, through two views that each hide the other's columns:
//
//	name             | outbox_updated | id, name, plan
//	the caller's view                   the plugin's view
//
// GORM reads the caller's view and sees just what the caller asked for. Whenever that view moves
// to a new row, the plugin scans its own view of the row into a new model.

// returnedRow is a row as the database returned it, in a model that the plugin made.
type returnedRow struct {
	row
	// fields is the model's fields that were read. The others are zero.
	fields []*schema.Field
	// updated is true if the database says that an upsert (an insert with ON CONFLICT) updated the row instead of inserting it.
	updated bool
}

// scan gives GORM the caller's columns of each row, and appends the plugin's columns to w.returned.
// It returns the errors of the plugin's scan. GORM adds the errors of the caller's scan to the statement.
func (w *write) scan(rows *sql.Rows, model *schema.Schema) error {
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	boundary := slices.Index(names, updatedColumn)
	fields := readableFields(model, names[boundary+1:])
	pluginView := &columnView{Rows: rows, names: names, from: boundary + 1, to: len(names)}
	callerView := &columnView{Rows: rows, names: names, from: 0, to: boundary}

	// A separate GORM session keeps the plugin's scan from changing the caller's statement.
	session := w.db.Session(&gorm.Session{NewDB: true, Initialized: true})
	callerView.onRow = func() {
		r := row{value: newModel(model), schema: model, change: w.change}
		session.Statement.Schema = model
		session.Statement.Dest = r.model()
		session.Statement.ReflectValue = r.value
		gorm.Scan(pluginView, session, gorm.ScanInitialized) // This mode scans the current row, and does not call Next.
		w.returned = append(w.returned, returnedRow{row: r, fields: fields, updated: pluginView.updated})
	}

	scansForCaller := boundary > 0 && w.canFillModels()
	if scansForCaller {
		w.fillModels(callerView)
	}
	for callerView.Next() {
		// GORM stops once it has no model left to fill, and the plugin needs the remaining rows too.
	}
	if !scansForCaller {
		w.db.RowsAffected = int64(len(w.returned))
	}
	return session.Error
}

func readableFields(model *schema.Schema, columns []string) (fields []*schema.Field) {
	for _, column := range columns {
		if field := model.LookUpField(column); field != nil && field.Readable {
			fields = append(fields, field)
		}
	}
	return fields
}

// canFillModels is false if an update or a delete has nowhere to put the rows that it returns.
// That is so when its model was passed by value, as GORM's generic API does.
func (w *write) canFillModels() bool {
	if w.db.Statement.ReflectValue.CanAddr() {
		return true
	}
	return w.change == outbox.Created || w.change == outbox.Deleted && w.hasSlice()
}

// fillModels scans rows into the caller's models in the same way as GORM's own callbacks, and sets RowsAffected.
func (w *write) fillModels(rows gorm.Rows) {
	statement := w.db.Statement
	if w.change == outbox.Updated {
		// An update's Dest holds the new values, and the rows belong in its model.
		dest := statement.Dest
		statement.Dest = statement.ReflectValue.Addr().Interface()
		defer func() { statement.Dest = dest }()
	}
	gorm.Scan(rows, w.db, w.scanMode())
}

// scanMode returns the mode in which GORM's own callbacks would scan this statement's rows.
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

// replacesModels is true if GORM empties the caller's slice and appends a fresh model for each returned row.
// It does so in any mode but ScanUpdate, and the fresh models have none of the events that the old ones recorded.
func (w *write) replacesModels() bool { return w.hasSlice() && w.scanMode()&gorm.ScanUpdate == 0 }

// columnView is a [gorm.Rows] that shows only the columns names[from:to] of a result.
type columnView struct {
	*sql.Rows
	names    []string
	from, to int
	// onRow is called whenever Next reaches a row. It may be nil only if Next is never called.
	onRow func()
	// updated is the value of the column outbox_updated in the row that was last scanned.
	updated bool
}

func (v *columnView) Columns() ([]string, error) { return slices.Clone(v.names[v.from:v.to]), nil }

func (v *columnView) ColumnTypes() ([]*sql.ColumnType, error) {
	types, err := v.Rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	return types[v.from:v.to], nil
}

func (v *columnView) Next() bool {
	found := v.Rows.Next()
	if found {
		v.onRow()
	}
	return found
}

// Scan takes a target for each column of the view. Since database/sql wants a target for
// every column of the result, the hidden columns are scanned and discarded.
func (v *columnView) Scan(targets ...any) error {
	all := slices.Repeat([]any{discard{}}, len(v.names))
	all[slices.Index(v.names, updatedColumn)] = &v.updated
	return v.Rows.Scan(slices.Replace(all, v.from, v.to, targets...)...)
}

// discard is a [sql.Scanner] that ignores its value.
type discard struct{}

func (discard) Scan(any) error { return nil }
