package ormadapter

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// GORM counts the rows that a statement wrote, and does not say which. This file finds out.

// lookedAhead is what must be known from before the statement.
type lookedAhead struct {
	// stored holds the rows that an upsert will meet, by the values of conflictFields.
	stored         map[string]row
	conflictFields []*schema.Field
	// logs is by primary key, since RETURNING * replaces a slice's elements with fresh ones.
	logs map[string]eventLog
}

func (w *write) onConflict() (clause.OnConflict, bool) {
	conflict, isUpsert := w.db.Statement.Clauses["ON CONFLICT"].Expression.(clause.OnConflict)
	return conflict, isUpsert && w.change == outbox.Created
}

func (w *write) lookAhead() (err error) {
	if !w.mayHaveEvents() {
		return nil
	}
	statement, rows := w.db.Statement, w.rows()
	if _, returning := statement.Clauses["RETURNING"]; returning && w.kind.records {
		w.before.logs = map[string]eventLog{}
		for _, r := range rows {
			w.before.logs[r.primaryKey(statement.Context)] = *r.log()
		}
	}
	conflict, isUpsert := w.onConflict()
	if !isUpsert {
		return nil
	}
	for _, column := range conflict.Columns {
		w.before.conflictFields = append(w.before.conflictFields, statement.Schema.LookUpField(column.Name))
	}
	if len(conflict.Columns) == 0 || slices.Contains(w.before.conflictFields, nil) {
		w.before.conflictFields = statement.Schema.PrimaryFields
	}
	w.before.stored, err = w.load(rows, w.before.conflictFields)
	return err
}

// load reads the stored rows that have the same values in some fields as these do.
func (w *write) load(rows []row, fields []*schema.Field, conditions ...clause.Expression) (map[string]row, error) {
	statement := w.db.Statement
	var names []string
	for _, field := range fields {
		names = append(names, field.DBName)
	}
	models := reflect.MakeSlice(reflect.SliceOf(reflect.PointerTo(statement.Schema.ModelType)), 0, len(rows))
	for _, r := range rows {
		models = reflect.Append(models, r.value.Addr())
	}
	stored := map[string]row{}
	_, keys := schema.GetIdentityFieldValuesMap(statement.Context, models, fields)
	if len(keys) == 0 {
		return stored, nil
	}
	column, values := schema.ToQueryValues(clause.CurrentTable, names, keys)
	for _, field := range w.linkFields() {
		names = append(names, field.DBName)
	}
	query := w.db.Session(&gorm.Session{NewDB: true, SkipHooks: true}).Unscoped().Select(names).Where(clause.IN{Column: column, Values: values}).Clauses(conditions...)
	query.Statement.Table, query.Statement.TableExpr = statement.Table, statement.TableExpr
	found := reflect.New(models.Type())
	if err := query.Find(found.Interface()).Error; err != nil {
		return nil, fmt.Errorf("outbox: find which rows of %s exist: %w", statement.Table, err)
	}
	for i := range found.Elem().Len() {
		r := row{value: found.Elem().Index(i).Elem()}
		stored[r.key(statement.Context, fields)] = r
	}
	return stored, nil
}

// linkFields are the foreign keys, if those are all that saving an association sets on a row that exists.
func (w *write) linkFields() (fields []*schema.Field) {
	if conflict, _ := w.onConflict(); w.isAssociation && !conflict.UpdateAll {
		for _, assignment := range conflict.DoUpdates {
			fields = append(fields, w.db.Statement.Schema.LookUpField(assignment.Column.Name))
		}
	}
	return slices.DeleteFunc(fields, func(field *schema.Field) bool { return field == nil })
}

func (w *write) noteWritten() error {
	if w.isAssociation && w.db.RowsAffected > 0 {
		w.root.wroteAssociation = true
	}
	if !w.mayHaveEvents() && w.before.logs == nil {
		return nil
	}
	ctx, rows := w.db.Statement.Context, w.rows()
	for _, r := range rows {
		if kept, found := w.before.logs[r.primaryKey(ctx)]; found {
			*r.log() = kept
		}
	}
	if w.db.RowsAffected == 0 {
		if w.db.Statement.SQL.Len() == 0 {
			w.idle = rows
		}
		return nil
	}
	conflict, isUpsert := w.onConflict()
	skipsSome := len(rows) > 1 && conflict.DoNothing
	if skipsSome && slices.ContainsFunc(rows, func(r row) bool { return r.primaryKey(ctx) == "" }) ||
		!skipsSome && w.db.RowsAffected < int64(len(rows)) {
		return w.unclear(len(rows))
	}
	if skipsSome {
		// GORM's count includes some of the rows that were skipped.
		key := func(r row) string { return r.key(ctx, w.before.conflictFields) }
		rows = slices.DeleteFunc(rows, func(r row) bool { return w.before.stored[key(r)].value.IsValid() })
		added, err := w.load(rows, w.before.conflictFields, w.notYetCommitted()...)
		if err != nil {
			return err
		}
		rows = slices.DeleteFunc(rows, func(r row) bool { return key(r) != "" && !added[key(r)].value.IsValid() })
	}
	for _, r := range rows {
		if old, existed := w.before.stored[r.key(ctx, w.before.conflictFields)]; isUpsert && existed && !conflict.DoNothing {
			if link := w.linkFields(); len(link) > 0 && old.key(ctx, link) == r.key(ctx, link) {
				continue
			}
			r.change = outbox.Updated
		}
		r.silent = r.change != outbox.Created && r.primaryKey(ctx) == "" // A blank model only names the table.
		w.root.written = append(w.root.written, r)
	}
	return nil
}

func (w *write) unclear(models int) error {
	if !w.hasEvents() && !w.kind.hasHooks {
		return nil
	}
	return fmt.Errorf("outbox: the statement wrote only some of its %d %s models, and GORM does not say which; write them one at a time",
		models, w.db.Statement.Schema.Name)
}

// notYetCommitted tells this transaction's rows from those that another has just added.
// The tests' SQLite has one writer at a time.
func (w *write) notYetCommitted() []clause.Expression {
	if w.db.Name() != "postgres" {
		return nil
	}
	// Ours are no older than the transaction. Their xmin is cut to 32 bits.
	return []clause.Expression{clause.Expr{SQL: `(SELECT CASE WHEN age(xmin) <= 0 THEN pg_xact_status((top + ((xmin::text::bigint - top) & 4294967295))::text::xid8) END
		FROM (SELECT pg_current_xact_id()::text::bigint AS top) AS current) = 'in progress'`}}
}
