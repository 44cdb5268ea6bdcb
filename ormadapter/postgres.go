package ormadapter

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
)

// This file has all of the plugin's SQL that is particular to PostgreSQL.

func (w *write) isPostgres() bool { return w.db.Name() == "postgres" }

// reportsConflicts is true if an upsert itself can say which rows it updated. Elsewhere the
// plugin looks for them beforehand, which is sound only with one writer at a time, as in SQLite.
func (w *write) reportsConflicts() bool { return w.isPostgres() }

// For each row that an upsert updates, its DO UPDATE ... WHERE sets a transaction-local
// setting, which RETURNING then reads and clears. That holds for any conflict target, and
// for a row that another transaction has just inserted. The usual test, xmax <> 0, is an
// error on partitioned tables and views. The value is the statement's time, so that a mark
// which a trigger leaves behind by cancelling an update means nothing to later statements.
const (
	markConflict      = `set_config('outbox.conflict', statement_timestamp()::text, true) <> ''`
	conflictWasMarked = `CASE WHEN current_setting('outbox.conflict', true) = statement_timestamp()::text ` +
		`THEN set_config('outbox.conflict', '', true) = '' ELSE false END`
)

// markConflicts adds markConflict to an upsert, until undo is called. It does so as the
// clause is built, since GORM turns an UpdateAll with nothing to set into DO NOTHING only then.
func markConflicts(statement *gorm.Statement) (undo func()) {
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
	if _, joins := w.db.Statement.Clauses["FROM"]; joins && w.change == outbox.Updated && w.isPostgres() {
		return w.db.Statement.Table
	}
	return ""
}
