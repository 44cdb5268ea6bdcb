package ormadapter

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// This file learns which rows a Create writes on MySQL. That tells a client only a count, and the first id that a statement
// has generated. GORM guesses the other ids from it, wrongly if the statement skips or updates a row, or if some models
// bring their own. An event would then name another aggregate. So where there is doubt, the plugin has GORM insert one row
// at a time.
//
// An upsert (a Create with ON CONFLICT) gets further assignments that change nothing, and that note the key of the row which
// it has met, on whichever unique index. If they have noted nothing, the row was inserted.

// insertsOneByOne reports whether a Create must be split.
func (w *write) insertsOneByOne() (bool, error) {
	statement := w.db.Statement
	if w.readBack != readNothing {
		return true, nil
	}
	if w.change != outbox.Created || !w.mayHaveEvents() || !w.insertsModels() {
		return false, nil
	}
	if insert, _ := statement.Clauses["INSERT"].Expression.(clause.Insert); insert.Modifier != "" { // As in INSERT IGNORE.
		return true, nil
	}
	generated, models := statement.Schema.PrioritizedPrimaryField, w.models()
	asksForIDs := slices.Contains(statement.BuildClauses, "RETURNING") // GORM does on MariaDB.
	if asksForIDs || generated == nil || !generated.HasDefaultValue || len(models) < 2 {
		return false, nil
	}
	hasKey := func(r row) bool { return !generated.ReflectValueOf(statement.Context, r.value).IsZero() }
	keyless := len(slices.DeleteFunc(models, hasKey))
	if keyless < len(w.before.models) {
		return keyless > 0, nil
	}
	var step int64
	err := statement.ConnPool.QueryRowContext(statement.Context, w.plugin.dialect.WithoutReturning.IDStep).Scan(&step)
	return step != generated.AutoIncrementIncrement, err
}

// insertOneByOne runs a Create, and leaves in w.inserted the models that it wrote, or in w.returned the rows that have none.
func (w *write) insertOneByOne(gormCallback func(*gorm.DB)) {
	statement := w.db.Statement
	dest, value, clauses, hasModels := statement.Dest, statement.ReflectValue, statement.Clauses, w.insertsModels()
	elements := w.elements()
	if len(elements) == 0 {
		gormCallback(w.db) // It refuses an empty slice.
		return
	}
	w.wasSplit = true
	var affected int64
	for i, element := range elements {
		statement.SQL.Reset()
		statement.Vars, statement.Clauses, w.db.RowsAffected = nil, maps.Clone(clauses), 0
		statement.Dest, statement.ReflectValue = element.Interface(), dereference(element)
		err := w.insertOne(gormCallback, hasModels)
		affected += w.db.RowsAffected
		if err != nil {
			w.fail(err)
		} else if w.db.Error != nil && i > 0 {
			w.abort() // One statement would have left none of its rows.
		}
		if w.db.Error != nil {
			break
		}
	}
	statement.Dest, statement.ReflectValue, w.db.RowsAffected = dest, value, affected
	if statement.Result != nil { // The caller passed gorm.WithResult.
		statement.Result.RowsAffected = affected
	}
}

// elements returns each struct or map that the Create inserts, as GORM would take it by itself.
func (w *write) elements() (elements []reflect.Value) {
	statement := w.db.Statement
	if !w.hasSlice() {
		return []reflect.Value{reflect.ValueOf(statement.Dest)}
	}
	slice := dereference(statement.ReflectValue)
	for i := range slice.Len() {
		element := slice.Index(i)
		if element.Kind() == reflect.Struct && element.CanAddr() {
			element = element.Addr()
		}
		elements = append(elements, element)
	}
	return elements
}

// insertOne inserts the one element that the statement now has. GORM's own errors go to the
// statement, and it returns the plugin's.
func (w *write) insertOne(gormCallback func(*gorm.DB), isModel bool) error {
	ctx, model := w.db.Statement.Context, w.db.Statement.Schema
	if w.readBack == readAllColumns {
		model = w.emitter
	}
	if !isModel { // Its row may have to be found by the id that it generates.
		if err := w.exec(w.plugin.dialect.WithoutReturning.ForgetLastID); err != nil {
			return err
		}
	}
	foreignKeys := w.foreignKeyFields()
	met, skips, err := w.runNotingConflict(gormCallback, model, foreignKeys)
	if err != nil || w.db.Error != nil || met == nil && w.db.RowsAffected == 0 || met != nil && skips {
		return err
	}
	if !isModel {
		return w.readInserted(model, met)
	}
	r := w.appendModel(nil, w.db.Statement.ReflectValue)[0]
	if met != nil {
		r.change = outbox.Updated
		r.copyFrom(ctx, *met) // The row keeps its own key, so any other that the caller set on the model is wrong.
		if len(foreignKeys) > 0 && met.key(ctx, foreignKeys) == r.key(ctx, foreignKeys) {
			return nil // It is an association that was linked already.
		}
	}
	w.inserted = append(w.inserted, r)
	return nil
}

// exec runs a statement of the plugin's own on the write's connection.
func (w *write) exec(sql string) error {
	_, err := w.db.Statement.ConnPool.ExecContext(w.db.Statement.Context, sql)
	return err
}

// runNotingConflict runs the statement. If that is an upsert and has met a row, it returns the row's
// key and its former foreign keys, and whether the upsert is one that skips such a row.
func (w *write) runNotingConflict(
	gormCallback func(*gorm.DB), model *schema.Schema, foreignKeys []*schema.Field,
) (met *returnedRow, skips bool, _ error) {
	statement, means := w.db.Statement, w.plugin.dialect.WithoutReturning
	if _, isUpsert := w.onConflict(); !isUpsert {
		gormCallback(w.db)
		return nil, false, nil
	}
	if err := w.exec(means.ForgetNotes); err != nil {
		return nil, false, err
	}
	keys := model.PrimaryFields
	if len(keys) == 0 {
		keys = readableFields(model, model.DBNames[:1]) // Any column serves to show that there was a conflict.
	}
	var columns []string
	var notes []clause.Assignment
	for place, field := range slices.Concat(foreignKeys, keys) {
		columns = append(columns, statement.Quote(field.DBName))
		note := clause.Expr{SQL: means.Note(columns[place], place)}
		notes = append(notes, clause.Assignment{Column: clause.Column{Name: field.DBName}, Value: note})
	}
	builders := maps.Clone(w.db.ClauseBuilders)
	buildConflict := builderOf(builders, "ON CONFLICT")
	builders["ON CONFLICT"] = func(c clause.Clause, builder clause.Builder) {
		conflict := c.Expression.(clause.OnConflict)
		skips = len(conflict.DoUpdates) == 0
		conflict.DoUpdates = slices.Concat(notes[:len(foreignKeys)], conflict.DoUpdates, notes[len(foreignKeys):])
		c.Expression = conflict
		buildConflict(c, builder)
	}
	if w.callGORM(gormCallback, builders, false); w.db.Error != nil {
		return nil, false, nil // The statement has that error already.
	}

	rows, err := statement.ConnPool.QueryContext(statement.Context, means.Recall(columns))
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	if !rows.Next() {
		return nil, skips, rows.Err()
	}
	met = &returnedRow{row: row{value: newModel(model), schema: model}, fields: model.PrimaryFields}
	return met, skips, w.db.Session(&gorm.Session{NewDB: true}).ScanRows(rows, met.model())
}

// readInserted adds to w.returned the row that a map, or a struct of another type, has inserted or met.
func (w *write) readInserted(model *schema.Schema, met *returnedRow) error {
	byKey, isKnown := w.keyOfInserted(model)
	if met != nil {
		byKey, isKnown = w.hasKeyOf([]returnedRow{*met}, model), true
	}
	var found []returnedRow
	var err error
	if isKnown && len(model.PrimaryFields) > 0 {
		found, err = w.lockRows(model, func(query *gorm.DB) *gorm.DB { return query.Where(byKey) })
	}
	if err == nil && len(found) != 1 {
		return fmt.Errorf("outbox: on MySQL, a new row of %s can be read back only by a primary key that is given or "+
			"auto-incremented; write a struct, with its key", model.Name)
	} else if err != nil {
		return err
	}
	found[0].updated = met != nil
	w.returned = append(w.returned, found[0])
	return nil
}

// keyOfInserted returns the condition for the row that the statement has inserted, if its key is known.
func (w *write) keyOfInserted(model *schema.Schema) (_ clause.Expression, isKnown bool) {
	values, _ := w.db.Statement.Clauses["VALUES"].Expression.(clause.Values)
	var parts []clause.Expression
	for _, field := range model.PrimaryFields {
		part := clause.Eq{Column: clause.Column{Table: clause.CurrentTable, Name: field.DBName}}
		if i := slices.IndexFunc(values.Columns, func(column clause.Column) bool { return column.Name == field.DBName }); i >= 0 {
			part.Value = values.Values[0][i]
		}
		if field.AutoIncrement && (part.Value == nil || reflect.ValueOf(part.Value).IsZero()) {
			part.Value = clause.Expr{SQL: w.plugin.dialect.WithoutReturning.LastID}
		}
		if part.Value == nil {
			return nil, false
		}
		parts = append(parts, part)
	}
	return clause.And(parts...), true
}
