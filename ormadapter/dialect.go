package ormadapter

import (
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
)

// This file adds the driver's dialect to GORM's statements.

// reportsConflicts is true if an upsert itself can say which rows it updated. Elsewhere the
// plugin looks for them beforehand, which is sound only with one writer at a time, as in SQLite.
func (w *write) reportsConflicts() bool { return w.box.dialect.MarkConflict != "" }

// markConflicts adds the dialect's MarkConflict to an upsert, until undo is called. It does so as the
// clause is built, since GORM turns an UpdateAll with nothing to set into DO NOTHING only then.
func (w *write) markConflicts() (undo func()) {
	statement, markConflict := w.db.Statement, w.box.dialect.MarkConflict
	original := statement.Clauses["ON CONFLICT"]
	marked := original
	marked.Builder = func(c clause.Clause, builder clause.Builder) {
		if conflict := c.Expression.(clause.OnConflict); !conflict.DoNothing {
			mark := clause.Expr{SQL: markConflict}
			if len(conflict.Where.Exprs) > 0 {
				condition := struct{ clause.Expression }{conflict.Where} // Wrapped, it is built without the word WHERE.
				mark = clause.Expr{SQL: "CASE WHEN ? THEN " + markConflict + " END", Vars: []any{condition}}
			}
			conflict.Where = clause.Where{Exprs: []clause.Expression{mark}}
			c.Expression = conflict
		}
		c.Builder = original.Builder
		c.Build(builder)
	}
	statement.Clauses["ON CONFLICT"] = marked
	return func() {
		built := statement.Clauses["ON CONFLICT"]
		built.Builder = original.Builder
		statement.Clauses["ON CONFLICT"] = built
	}
}

// qualifier is the table to put before the columns of RETURNING, which in UPDATE ... FROM also sees the other tables.
func (w *write) qualifier() string {
	if _, joins := w.db.Statement.Clauses["FROM"]; joins && w.change == outbox.Updated && w.box.dialect.ReturningSeesJoins {
		return w.db.Statement.Table
	}
	return ""
}
