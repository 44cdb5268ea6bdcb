package ormadapter

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// This file works out what an upsert, a Create with ON CONFLICT, did to each row.
//
//	db.Save([]Line{{ID: 7}, {ID: 8}})   // Row 7 exists, and row 8 does not.
//
// The plugin must pass Updated to the OutboxEvents method of line 7, and Created to that of line 8. Where the database can
// say which rows it updated, the statement itself returns that. On SQLite the plugin first selects the rows that
// exist. MySQL has a way of its own, in onebyone.go.
//
// GORM also saves associations with an upsert, which sets only the foreign key of a row that
// exists. Saving an order thus "updates" every one of its lines. The plugin selects their foreign
// keys first, and counts a line as written only if it is new or has moved from another order.

// onConflict returns the statement's ON CONFLICT clause, and whether the statement is an upsert.
func (w *write) onConflict() (clause.OnConflict, bool) {
	conflict, found := w.db.Statement.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	return conflict, found && w.change == outbox.Created
}

// conflictsOnKey is true if an upsert's conflict target names no constraint, and no column outside the primary key.
func (w *write) conflictsOnKey() bool {
	conflict, _ := w.onConflict()
	isOutsideKey := func(column clause.Column) bool {
		return !slices.Contains(w.db.Statement.Schema.PrimaryFieldDBNames, column.Name)
	}
	return conflict.OnConstraint == "" && !slices.ContainsFunc(conflict.Columns, isOutsideKey)
}

// resolveUpsert returns whether an upsert created or updated a model's row, and gives the model the row's
// primary key if the model had none, or its row was found by another column. The result changed is false
// for an association whose row had the same foreign keys already.
func (w *write) resolveUpsert(model row, passed modelSnapshot, returned returnedRow) (change outbox.Change, changed bool) {
	ctx := w.db.Statement.Context
	old, existed := w.before.existing.find(ctx, model)
	change = outbox.Created
	// The look-up cannot follow a conflict on an expression, but a row that has another key than the model's was not inserted.
	metAnotherKey := !w.reportsConflicts() && passed.key != "" && passed.key != returned.primaryKey(ctx)
	if returned.updated || existed && !w.reportsConflicts() || metAnotherKey {
		change = outbox.Updated
	}
	// After a conflict on another column the row keeps its own key, so any key that the caller set on the
	// model is wrong and must be replaced.
	if passed.key == "" || metAnotherKey || change == outbox.Updated && !w.conflictsOnKey() {
		model.copyFrom(ctx, returned)
	}
	foreignKeys := w.foreignKeyFields()
	alreadyLinked := existed && len(foreignKeys) > 0 && old.key(ctx, foreignKeys) == model.key(ctx, foreignKeys)
	return change, !alreadyLinked
}

// foreignKeyFields returns the fields that saving an association sets on a row that exists, which are
// its foreign keys. It returns none for any other write, or if all columns are set, as with FullSaveAssociations.
func (w *write) foreignKeyFields() (fields []*schema.Field) {
	conflict, _ := w.onConflict()
	model := w.db.Statement.Schema
	if !w.isAssociation || conflict.UpdateAll || model == nil {
		return nil
	}
	for _, assignment := range conflict.DoUpdates {
		if field := model.LookUpField(assignment.Column.Name); field != nil {
			fields = append(fields, field)
		}
	}
	return fields
}

// existingRows is the rows that an upsert will conflict with. The zero value has none.
type existingRows struct {
	conflictFields []*schema.Field
	// rows is keyed by each row's values in conflictFields.
	rows map[string]row
}

// find returns the row that a model conflicts with, as it was before the upsert.
func (e existingRows) find(ctx context.Context, model row) (row, bool) {
	old, found := e.rows[model.key(ctx, e.conflictFields)]
	return old, found
}

// findExisting looks up the rows that an upsert will update. That costs a query, so it is done only
// to compare the foreign keys of associations, or if the database cannot say which rows it updated.
func (w *write) findExisting(models []row) (existingRows, error) {
	conflict, isUpsert := w.onConflict()
	if !isUpsert || conflict.DoNothing || w.plugin.dialect.WithoutReturning != nil {
		return existingRows{}, nil
	}
	if w.reportsConflicts() && len(w.foreignKeyFields()) == 0 {
		return existingRows{}, nil
	}
	if w.insertsModels() {
		return w.selectExisting(models, conflict)
	}
	// An upsert from maps has no models by which to look up the existing rows. That is an error only if
	// each row must give events, and the database cannot say which rows it updated.
	if !w.reportsConflicts() && w.chooseReadBack() == readAllColumns {
		return existingRows{}, fmt.Errorf("outbox: %s does not say which rows an upsert of %s from maps updates; write structs",
			w.db.Name(), w.emitter.Name)
	}
	return existingRows{}, nil
}

// selectExisting reads, in the write's transaction, the rows that have the same values as the
// models in the conflict columns. It reads only those columns and the foreign keys.
func (w *write) selectExisting(models []row, conflict clause.OnConflict) (existingRows, error) {
	statement := w.db.Statement
	fields := conflictFields(statement.Schema, conflict)
	sliceType := reflect.SliceOf(reflect.PointerTo(statement.Schema.ModelType))
	pointers := reflect.MakeSlice(sliceType, 0, len(models))
	for _, r := range models {
		pointers = reflect.Append(pointers, r.value.Addr())
	}
	_, keys := schema.GetIdentityFieldValuesMap(statement.Context, pointers, fields)
	if len(keys) == 0 {
		return existingRows{}, nil
	}
	column, values := schema.ToQueryValues(clause.CurrentTable, columnNames(fields), keys)
	query := w.queryOfTable().
		Where(clause.IN{Column: column, Values: values}).
		Select(columnNames(slices.Concat(fields, w.foreignKeyFields()))).
		Clauses(conflict.TargetWhere.Exprs...) // The condition of a partial index.
	found := reflect.New(sliceType)
	if err := query.Find(found.Interface()).Error; err != nil {
		return existingRows{}, fmt.Errorf("outbox: find which rows of %s exist: %w", statement.Table, err)
	}
	existing := existingRows{conflictFields: fields, rows: map[string]row{}}
	for i := range found.Elem().Len() {
		r := row{value: found.Elem().Index(i).Elem()}
		existing.rows[r.key(statement.Context, fields)] = r
	}
	return existing, nil
}

// queryOfTable starts a query of the statement's table, in its transaction. The query sees
// soft-deleted rows too, and calls no hook.
func (w *write) queryOfTable() *gorm.DB {
	query := w.db.Session(&gorm.Session{NewDB: true, SkipHooks: true}).Unscoped()
	query.Statement.Table, query.Statement.TableExpr = w.db.Statement.Table, w.db.Statement.TableExpr
	return query
}

// conflictFields returns the fields of an upsert's conflict target. It falls back on the primary
// key if the target is not a list of the model's columns, as with a constraint or an expression.
func conflictFields(model *schema.Schema, conflict clause.OnConflict) (fields []*schema.Field) {
	for _, column := range conflict.Columns {
		fields = append(fields, model.LookUpField(column.Name))
	}
	if len(fields) == 0 || slices.Contains(fields, nil) {
		return model.PrimaryFields
	}
	return fields
}

func columnNames(fields []*schema.Field) (names []string) {
	for _, field := range fields {
		names = append(names, field.DBName)
	}
	return names
}
