package ormadapter

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// This file learns which rows an update or a delete writes on MySQL, which has no RETURNING, and does not count a row that an
// update leaves as it was. The plugin has GORM build the statement, locks and reads the rows that its
// condition selects, and confines the statement to those. For example,
//
//	gorm.G[User](db).Where("plan = 'trial'").Update(ctx, "plan", "free")
//
// becomes
//
//	SELECT * FROM users WHERE plan = 'trial' FOR UPDATE
//	UPDATE users SET plan = 'free' WHERE (plan = 'trial') AND id IN (4, 9)
//	SELECT * FROM users WHERE id IN (4, 9) FOR UPDATE
//
// The update of a model by its key needs only the first, and runs unchanged. A caller's condition is evaluated twice, and with
// a subquery or NOW() it may hold only the first time. So an update with one also counts the rows that it meets.

// maxLockedKeyValues leaves room for a statement's own arguments, within MySQL's limit of 65,535.
const maxLockedKeyValues = 60_000

// condition is where a statement's WHERE clause has its condition: from one byte of the SQL to
// another, with argsEnd arguments up to there. The zero value stands for a statement without one.
type condition struct{ start, end, argsEnd int }

// lockThenWrite runs an update or a delete, and fills in w.returned as a RETURNING clause would.
func (w *write) lockThenWrite(gormCallback func(*gorm.DB)) {
	model := w.db.Statement.Schema
	if w.readBack == readAllColumns {
		model = w.emitter
	}
	builders := w.watchAssignments(w.db.ClauseBuilders)
	_, hasCondition := w.db.Statement.Clauses["WHERE"]
	countsRows := hasCondition && w.change == outbox.Updated
	if countsRows {
		builders["SET"] = w.countingRows(builders["SET"], model)
	}
	where := w.buildAndFindCondition(gormCallback, builders)
	if w.db.Error != nil || w.db.Statement.SQL.Len() == 0 { // GORM builds no SQL for an update that has no column to set.
		return
	}
	locked, err := w.lockRows(model, w.selectionOfStatement)
	writesOnlyModels := w.before.fullKeys && !w.before.hasOr
	if err == nil && (!writesOnlyModels || len(locked) < len(w.before.models)) {
		err = w.confineTo(where, locked, model)
	}
	if err == nil && countsRows {
		err = w.exec(w.plugin.dialect.WithoutReturning.ForgetNotes)
	}
	if w.db.AddError(err) != nil {
		return
	}
	gormCallback(w.db) // It runs the SQL that the statement has.
	if w.db.Error != nil {
		return
	}
	w.returned, err = w.writtenAmong(locked, countsRows)
	if err == nil && w.change == outbox.Updated && len(w.returned) > 0 {
		err = w.readUpdated(model, writesOnlyModels)
	}
	if err != nil {
		w.fail(err)
	}
}

// countingRows adds to an update an assignment that changes nothing, and makes a note for each row that the update meets.
func (w *write) countingRows(buildSet clause.ClauseBuilder, model *schema.Schema) clause.ClauseBuilder {
	return func(c clause.Clause, builder clause.Builder) {
		buildSet(c, builder)
		name := slices.Concat(model.PrimaryFieldDBNames, model.DBNames)[0]
		column := w.db.Statement.Quote(clause.Column{Table: clause.CurrentTable, Name: name})
		w.db.Statement.SQL.WriteString("," + column + "=" + w.plugin.dialect.WithoutReturning.Note(column, 0))
	}
}

// writtenAmong returns the locked rows if the statement has met them all, and none if it has met none.
func (w *write) writtenAmong(locked []returnedRow, wereCounted bool) ([]returnedRow, error) {
	statement, met := w.db.Statement, int(w.db.RowsAffected)
	if met < len(locked) && w.change == outbox.Updated { // The rest may have been left as they were.
		if !wereCounted {
			return locked, nil
		}
		count := statement.ConnPool.QueryRowContext(statement.Context, w.plugin.dialect.WithoutReturning.CountNotes)
		if err := count.Scan(&met); err != nil {
			return nil, err
		}
	}
	switch met {
	case len(locked):
		return locked, nil
	case 0:
		return nil, nil
	default:
		return nil, errors.New("outbox: the rows that the statement's condition selects changed while it ran; run it again")
	}
}

// buildAndFindCondition has GORM write the statement's SQL without running it.
func (w *write) buildAndFindCondition(gormCallback func(*gorm.DB), builders map[string]clause.ClauseBuilder) (where condition) {
	statement := w.db.Statement
	buildWhere := builderOf(builders, "WHERE")
	builders["WHERE"] = func(c clause.Clause, builder clause.Builder) {
		if original := c.Expression; builder == statement { // A subquery is built in a statement of its own.
			c.Expression = expressionFunc(func(builder clause.Builder) {
				where.start = statement.SQL.Len()
				original.Build(builder)
				where.end, where.argsEnd = statement.SQL.Len(), len(statement.Vars)
			})
		}
		buildWhere(c, builder)
	}
	w.callGORM(gormCallback, builders, true)
	return where
}

type expressionFunc func(clause.Builder)

func (f expressionFunc) Build(builder clause.Builder) { f(builder) }

// selectionOfStatement gives a query the clauses by which the statement selects its rows.
func (w *write) selectionOfStatement(query *gorm.DB) *gorm.DB {
	for _, name := range []string{"WHERE", "ORDER BY", "LIMIT"} {
		if c, found := w.db.Statement.Clauses[name]; found {
			query.Statement.Clauses[name] = c
		}
	}
	return query
}

// lockRows locks and reads some rows of the statement's table: their keys or, if w.readBack says so, all their columns.
func (w *write) lockRows(model *schema.Schema, selecting func(*gorm.DB) *gorm.DB) (rows []returnedRow, _ error) {
	fields := model.PrimaryFields
	if w.readBack == readAllColumns {
		fields = readableFields(model, model.DBNames)
	}
	query := w.queryOfTable().Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate})
	columns := []clause.Column{{Name: query.Statement.Quote(w.db.Statement.Table) + ".*", Raw: true}}
	if w.readBack != readAllColumns && len(fields) > 0 {
		columns = nil
		for _, field := range fields {
			columns = append(columns, clause.Column{Table: clause.CurrentTable, Name: field.DBName})
		}
	}
	found := reflect.New(reflect.SliceOf(model.ModelType))
	if err := selecting(query.Clauses(clause.Select{Columns: columns})).Find(found.Interface()).Error; err != nil {
		return nil, fmt.Errorf("outbox: read back the rows of %s: %w", model.Name, err)
	}
	seen := map[string]bool{} // A join can select a row many times.
	for i := range found.Elem().Len() {
		r := returnedRow{row: row{value: found.Elem().Index(i), schema: model, change: w.change}, fields: fields}
		key := fmt.Sprintf("%q", r.keyParts(w.db.Statement.Context, model.PrimaryFields))
		if !seen[key] || len(model.PrimaryFields) == 0 {
			rows, seen[key] = append(rows, r), true
		}
	}
	return rows, nil
}

// hasKeyOf returns the condition for some rows, by their primary keys.
func (w *write) hasKeyOf(rows []returnedRow, model *schema.Schema) clause.Expression {
	if len(rows) == 0 {
		return clause.Expr{SQL: "FALSE"}
	}
	keys := make([][]any, len(rows))
	for i, r := range rows {
		for _, field := range model.PrimaryFields {
			value, _ := field.ValueOf(w.db.Statement.Context, r.value)
			keys[i] = append(keys[i], value)
		}
	}
	column, values := schema.ToQueryValues(clause.CurrentTable, model.PrimaryFieldDBNames, keys)
	return clause.IN{Column: column, Values: values}
}

// confineTo adds to the statement's condition that a row is one of those that were locked. Under READ COMMITTED,
// it could otherwise write a row that another transaction has committed since.
func (w *write) confineTo(where condition, locked []returnedRow, model *schema.Schema) error {
	if len(locked)*len(model.PrimaryFields) > maxLockedKeyValues {
		return fmt.Errorf("outbox: on MySQL, a write with an event for each row may have %d rows of %s; split it, as with Limit",
			maxLockedKeyValues/len(model.PrimaryFields), model.Name)
	}
	if where.end == 0 || len(model.PrimaryFields) == 0 {
		return nil
	}
	statement := w.db.Statement
	keys := &gorm.Statement{DB: w.db, Table: statement.Table}
	w.hasKeyOf(locked, model).Build(keys)
	sql := statement.SQL.String()
	statement.SQL.Reset()
	confined := "(" + sql[where.start:where.end] + ") AND " + keys.SQL.String()
	statement.SQL.WriteString(sql[:where.start] + confined + sql[where.end:])
	statement.Vars = slices.Insert(statement.Vars, where.argsEnd, keys.Vars...)
	return nil
}

// readUpdated reads the updated rows again, if their new values are needed or their keys may have changed.
func (w *write) readUpdated(model *schema.Schema, writesOnlyModels bool) error {
	statement := w.db.Statement
	// Save takes a count of 0 to mean that the row is missing. It would go on to an upsert, and an emitter would be asked twice.
	if w.db.RowsAffected == 0 && w.before.fullKeys && slices.Equal(statement.Selects, []string{"*"}) {
		w.db.RowsAffected = int64(len(w.returned))
	}
	modelsHaveNewValues := writesOnlyModels && !w.models()[0].isCopy // GORM sets them on a model that is passed by pointer.
	needsOnlyOldKeys := w.readBack != readAllColumns && !w.setsKey
	if modelsHaveNewValues || needsOnlyOldKeys {
		return nil
	}
	if len(model.PrimaryFields) == 0 {
		return fmt.Errorf("outbox: on MySQL, the updated rows of %s can be read back only by a primary key; give it one",
			model.Name)
	}
	updated, err := w.lockRows(model, func(query *gorm.DB) *gorm.DB { return query.Where(w.hasKeyOf(w.returned, model)) })
	if err == nil && len(updated) != len(w.returned) {
		return fmt.Errorf("outbox: the update changes the primary key of %s, so on MySQL there is no telling which rows "+
			"it wrote; update a pointer to each model, by its key alone", model.Name)
	}
	w.returned = updated
	return err
}
