package ormadapter

import (
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
)

// This file adds to GORM's statements the SQL that differs between databases, which each database's driver
// supplies in a driver.Dialect.
//
// Most of it serves to learn which rows an upsert (an INSERT with ON CONFLICT) updated. The dialect's MarkConflict
// is a condition that is always true, and leaves a mark when it is evaluated. Its ConflictWasMarked reads that mark:
//
//	INSERT ... ON CONFLICT (id) DO UPDATE SET ... WHERE <MarkConflict>
//	RETURNING <ConflictWasMarked> AS outbox_updated, id
//
// The WHERE is evaluated only for a row that conflicts, so outbox_updated is false for a row that was inserted.

// reportsConflicts is true if an upsert itself can say which rows it updated. Otherwise the plugin
// selects those rows beforehand, which is sound only in a database with one writer at a time, such as SQLite.
func (w *write) reportsConflicts() bool { return w.plugin.dialect.MarkConflict != "" }

// markConflicts adds the dialect's MarkConflict to an upsert's DO UPDATE, until undo is called. It acts
// only when GORM builds the clause, since GORM turns an UpdateAll with no column to set into DO NOTHING
// just before then, and DO NOTHING can take no condition.
func (w *write) markConflicts() (undo func()) {
	statement := w.db.Statement
	originalBuilder := statement.Clauses["ON CONFLICT"].Builder
	setBuilder := func(builder clause.ClauseBuilder) {
		onConflict := statement.Clauses["ON CONFLICT"]
		onConflict.Builder = builder
		statement.Clauses["ON CONFLICT"] = onConflict
	}
	setBuilder(func(c clause.Clause, builder clause.Builder) {
		if conflict := c.Expression.(clause.OnConflict); !conflict.DoNothing {
			conflict.Where = withMark(conflict.Where, w.plugin.dialect.MarkConflict)
			c.Expression = conflict
		}
		c.Builder = originalBuilder
		c.Build(builder)
	})
	return func() { setBuilder(originalBuilder) }
}

// withMark returns a condition that holds when the caller's condition does, and only then evaluates mark.
// It uses CASE because AND does not fix the order of evaluation, and a row that is skipped must leave no mark.
func withMark(where clause.Where, mark string) clause.Where {
	marked := clause.Expr{SQL: mark}
	if len(where.Exprs) > 0 {
		condition := struct{ clause.Expression }{where} // GORM builds a wrapped clause.Where without the word WHERE.
		marked = clause.Expr{SQL: "CASE WHEN ? THEN " + mark + " END", Vars: []any{condition}}
	}
	return clause.Where{Exprs: []clause.Expression{marked}}
}

// returningTable returns the table name to put before the columns of RETURNING, or "" if they need none.
// They need it in UPDATE ... FROM, on a database whose RETURNING also sees the joined tables.
func (w *write) returningTable() string {
	_, hasFrom := w.db.Statement.Clauses["FROM"]
	if hasFrom && w.change == outbox.Updated && w.plugin.dialect.ReturningSeesJoins {
		return w.db.Statement.Table
	}
	return ""
}
