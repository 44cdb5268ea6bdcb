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

func (w *write) onConflict() (clause.OnConflict, bool) {
	conflict, isUpsert := w.db.Statement.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	return conflict, isUpsert && w.change == outbox.Created
}

// conflictsOnKey is true if an upsert's conflict target is known to be the primary key.
func (w *write) conflictsOnKey() bool {
	conflict, _ := w.onConflict()
	return conflict.OnConstraint == "" && !slices.ContainsFunc(conflict.Columns, func(column clause.Column) bool {
		return !slices.Contains(w.db.Statement.Schema.PrimaryFieldDBNames, column.Name)
	})
}

// existingRows is the rows that an upsert will meet, by their values in its conflict columns.
type existingRows struct {
	conflictFields []*schema.Field
	rows           map[string]row
}

func (e existingRows) of(ctx context.Context, model row) (row, bool) {
	old, found := e.rows[model.key(ctx, e.conflictFields)]
	return old, found
}

// findExisting reads the rows that an upsert will meet. It is needed to see whether saving an
// association moves it to another parent, and on a database that does not report conflicts.
func (w *write) findExisting(rows []row) error {
	statement := w.db.Statement
	conflict, isUpsert := w.onConflict()
	if !isUpsert || conflict.DoNothing || len(w.linkFields()) == 0 && w.reportsConflicts() {
		return nil
	}
	if !w.insertsModels() {
		if w.reportsConflicts() || w.chooseReading() != readWholeRows {
			return nil
		}
		return fmt.Errorf("outbox: %s does not say which rows an upsert of %s from maps updates; write structs",
			w.db.Name(), w.emitter.Name)
	}
	var fields []*schema.Field
	for _, column := range conflict.Columns {
		fields = append(fields, statement.Schema.LookUpField(column.Name))
	}
	if len(fields) == 0 || slices.Contains(fields, nil) {
		fields = statement.Schema.PrimaryFields
	}
	models := reflect.MakeSlice(reflect.SliceOf(reflect.PointerTo(statement.Schema.ModelType)), 0, len(rows))
	for _, r := range rows {
		models = reflect.Append(models, r.value.Addr())
	}
	_, keys := schema.GetIdentityFieldValuesMap(statement.Context, models, fields)
	if len(keys) == 0 {
		return nil
	}
	column, values := schema.ToQueryValues(clause.CurrentTable, columnNames(fields), keys)
	query := w.db.Session(&gorm.Session{NewDB: true, SkipHooks: true}).Unscoped().
		Where(clause.IN{Column: column, Values: values}).
		Select(columnNames(slices.Concat(fields, w.linkFields()))).Clauses(conflict.TargetWhere.Exprs...)
	query.Statement.Table, query.Statement.TableExpr = statement.Table, statement.TableExpr
	found := reflect.New(models.Type())
	if err := query.Find(found.Interface()).Error; err != nil {
		return fmt.Errorf("outbox: find which rows of %s exist: %w", statement.Table, err)
	}
	w.before.existing = existingRows{conflictFields: fields, rows: map[string]row{}}
	for i := range found.Elem().Len() {
		r := row{value: found.Elem().Index(i).Elem()}
		w.before.existing.rows[r.key(statement.Context, fields)] = r
	}
	return nil
}

func columnNames(fields []*schema.Field) (names []string) {
	for _, field := range fields {
		names = append(names, field.DBName)
	}
	return names
}

// linkFields are the foreign keys, if those are all that saving an association sets on a row that exists.
func (w *write) linkFields() (fields []*schema.Field) {
	if conflict, _ := w.onConflict(); w.isAssociation && !conflict.UpdateAll && w.db.Statement.Schema != nil {
		for _, assignment := range conflict.DoUpdates {
			fields = append(fields, w.db.Statement.Schema.LookUpField(assignment.Column.Name))
		}
	}
	return slices.DeleteFunc(fields, func(field *schema.Field) bool { return field == nil })
}
