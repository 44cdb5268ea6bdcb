package ormadapter

import (
	"cmp"
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// GORM counts the rows that a statement wrote, and does not say which they were. Where that
// matters the plugin reads them back. It has GORM build the statement as in a dry run, adds
// columns to the RETURNING clause, and runs the statement itself. For example,
//
//	db.Model(&users).Clauses(clause.Returning{Columns: name}).Where("plan = 'trial'").Update("plan", "free")
//
// becomes
//
//	UPDATE users SET plan = 'free' WHERE plan = 'trial' RETURNING name, false AS outbox_updated, *
//
// GORM scans the columns before outbox_updated into the caller's models, as it would without
// the plugin. The plugin scans the columns after it into models of its own.
//
// MySQL has no such clause. There the plugin learns the same in other ways, which lockfirst.go and onebyone.go have.

// updatedColumn is the first column that the plugin adds. It is true for a row that an upsert (an insert
// with ON CONFLICT) updated instead of inserting.
const updatedColumn = "outbox_updated"

// readBack is how much of each written row the plugin reads back.
type readBack int

const (
	readNothing readBack = iota
	// readKeys reads the primary key, which is enough to tell which of the caller's models were written.
	readKeys
	// readAllColumns reads the whole row, which is enough to build a model and ask it for its events when
	// the caller has no model of the row.
	readAllColumns
)

// chooseReadBack reads rows back only where the caller's models and GORM's count of rows leave
// a doubt about what was written, so that common writes cost nothing more.
func (w *write) chooseReadBack() readBack {
	if !w.mayHaveEvents() {
		return readNothing
	}
	_, hasReturning := w.returning()
	wantsEachRow := w.perRow || hasReturning
	// Only an emitter, a model that derives its events from its state, can give events for a row that has
	// no model, so only an emitter needs more than the keys.
	readEachRow := readKeys
	if w.emitter != nil {
		readEachRow = readAllColumns
	}

	if w.change == outbox.Created {
		_, isUpsert := w.onConflict()
		switch {
		case isUpsert && w.insertsModels():
			return readKeys // Each model may be inserted, updated or skipped.
		case wantsEachRow && !w.insertsModels():
			return readEachRow // The rows come from maps, and have no models.
		}
		return readNothing
	}

	// MySQL does not count a row that an update leaves as it was, and that row's events must go all the same.
	countsOnlyChanges := w.change == outbox.Updated && w.plugin.dialect.WithoutReturning != nil
	if !w.before.fullKeys {
		// The statement goes by a condition or by part of a key, and may write any number of rows.
		hasSomeKey := slices.ContainsFunc(w.before.models, func(model modelSnapshot) bool { return model.key != "" })
		if wantsEachRow || hasSomeKey {
			return readEachRow
		}
		if countsOnlyChanges && slices.ContainsFunc(w.models(), row.hasEntries) {
			return readKeys
		}
		return readNothing
	}

	_, hasCondition := w.db.Statement.Clauses["WHERE"]
	switch {
	case wantsEachRow && hasCondition:
		return readEachRow // An Or in the condition can reach rows besides the models'.
	case w.kind.emits && w.change == outbox.Updated && w.models()[0].isCopy:
		return readAllColumns // GORM cannot set the new values on a model that was passed by value.
	case w.before.hasOr:
		return readKeys // The Or may miss a model's row and write another.
	case countsOnlyChanges:
		return readKeys
	case w.plugin.dialect.WithoutReturning != nil && slices.ContainsFunc(w.db.Statement.Schema.PrimaryFields, isText):
		return readKeys // The row may spell its key in another case.
	}
	return readNothing
}

func isText(field *schema.Field) bool { return field.GORMDataType == schema.String }

// withReadBack wraps the GORM callback that builds and runs a statement. If nothing is to be
// read back, that callback runs as it would without the plugin.
func withReadBack(gormCallback func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		w, found := writeOf(db)
		if !found || db.Error != nil {
			gormCallback(db)
			return
		}
		w.ranWrapped, w.readBack = true, w.chooseReadBack()
		if w.plugin.dialect.WithoutReturning != nil {
			w.runWithoutReturning(gormCallback)
			return
		}
		if w.readBack == readNothing {
			gormCallback(db)
			return
		}
		wasUpdated := w.buildSQL(gormCallback)
		// GORM builds no SQL for an update that has no column to set.
		if db.Error == nil && db.Statement.SQL.Len() > 0 {
			w.runSQL(wasUpdated)
		}
	}
}

func (w *write) runWithoutReturning(gormCallback func(*gorm.DB)) {
	if w.change != outbox.Created && w.readBack != readNothing {
		w.lockThenWrite(gormCallback)
		return
	}
	if isInDoubt, err := w.insertsOneByOne(); err != nil {
		_ = w.db.AddError(err) // AddError only returns the statement's error.
	} else if isInDoubt {
		w.insertOneByOne(gormCallback)
	} else {
		gormCallback(w.db)
	}
}

// buildSQL has GORM write the statement's SQL without running it. It returns the SQL expression for updatedColumn.
func (w *write) buildSQL(gormCallback func(*gorm.DB)) (wasUpdated string) {
	wasUpdated = "false"
	if _, isUpsert := w.onConflict(); isUpsert && w.reportsConflicts() {
		undo := w.markConflicts()
		defer undo()
		wasUpdated = w.plugin.dialect.ConflictWasMarked
	}
	builders := w.db.ClauseBuilders
	if w.before.fullKeys && w.before.hasOr {
		builders = w.watchAssignments(builders)
	}
	w.callGORM(gormCallback, builders, true)
	return wasUpdated
}

// callGORM calls GORM's callback with other clause builders. In a dry run that only writes the statement's SQL.
func (w *write) callGORM(gormCallback func(*gorm.DB), builders map[string]clause.ClauseBuilder, isDryRun bool) {
	// Other statements share the configuration, so this one gets a copy.
	shared := w.db.Config
	own := *shared
	own.ClauseBuilders, own.DryRun = builders, isDryRun
	w.db.Config = &own
	defer func() { w.db.Config = shared }()
	gormCallback(w.db)
}

// builderOf returns what GORM would build a clause with.
func builderOf(builders map[string]clause.ClauseBuilder, name string) clause.ClauseBuilder {
	if build, found := builders[name]; found {
		return build
	}
	return clause.Clause.Build
}

// watchAssignments returns a copy of GORM's clause builders that also notes, in w.setsKey, whether an update
// assigns to the primary key. There is no later chance to look: GORM deletes the SET clause once it is built.
func (w *write) watchAssignments(builders map[string]clause.ClauseBuilder) map[string]clause.ClauseBuilder {
	watching := map[string]clause.ClauseBuilder{}
	maps.Copy(watching, builders)
	watching["SET"] = func(c clause.Clause, builder clause.Builder) {
		set, _ := c.Expression.(clause.Set)
		model := cmp.Or(w.emitter, w.db.Statement.Schema)
		w.setsKey = slices.ContainsFunc(set, func(assignment clause.Assignment) bool {
			return slices.Contains(model.PrimaryFieldDBNames, assignment.Column.Name)
		})
		builderOf(builders, "SET")(c, builder)
	}
	return watching
}

// runSQL adds the plugin's columns to the statement that GORM has built, runs it, and fills in
// w.returned. It leaves the statement's error and result as GORM's own callback would.
func (w *write) runSQL(wasUpdated string) {
	statement := w.db.Statement
	_, hasReturning := w.returning()
	if hasReturning {
		statement.SQL.WriteString(", ")
	} else {
		statement.SQL.WriteString(" RETURNING ")
	}
	model, columns := w.columnsToRead()
	statement.SQL.WriteString(wasUpdated + " AS " + updatedColumn)
	for _, column := range columns {
		statement.SQL.WriteString(", " + column)
	}

	rows, err := statement.ConnPool.QueryContext(statement.Context, statement.SQL.String(), statement.Vars...)
	if w.db.AddError(err) != nil {
		return
	}
	scanErr := w.scan(rows, model)
	queryErr := cmp.Or(rows.Close(), rows.Err())
	if w.db.Error == nil { // Otherwise GORM's scan has reported an error already.
		_ = w.db.AddError(queryErr) // AddError only returns the statement's error.
	}
	if scanErr != nil {
		w.fail(fmt.Errorf("outbox: read back the rows of %s: %w", model.Name, scanErr))
	}
	if result := statement.Result; result != nil { // The caller passed gorm.WithResult.
		result.RowsAffected = w.db.RowsAffected
		if !hasReturning {
			result.Result = driver.RowsAffected(w.db.RowsAffected)
		}
	}
}

// columnsToRead returns the columns to read back, as SQL, and the type of model to scan them into.
func (w *write) columnsToRead() (model *schema.Schema, columns []string) {
	statement := w.db.Statement
	table := w.returningTable()
	if w.readBack == readAllColumns {
		if table == "" {
			return w.emitter, []string{"*"}
		}
		return w.emitter, []string{statement.Quote(clause.Table{Name: table}) + ".*"}
	}
	for _, name := range statement.Schema.PrimaryFieldDBNames {
		columns = append(columns, statement.Quote(clause.Column{Table: table, Name: name}))
	}
	return statement.Schema, columns
}

// returning returns the RETURNING clause that the caller or GORM has put on the statement. It reports
// false if there is none, or if GORM's driver is configured to leave such clauses out of the SQL.
func (w *write) returning() (clause.Returning, bool) {
	c, found := w.db.Statement.Clauses["RETURNING"]
	returning, _ := c.Expression.(clause.Returning)
	return returning, found && slices.Contains(w.db.Statement.BuildClauses, "RETURNING")
}

// returnsAllColumns reports whether the statement has RETURNING * of its own, apart from what the plugin adds.
func (w *write) returnsAllColumns() bool {
	returning, found := w.returning()
	columns := returning.Columns
	return found && (len(columns) == 0 || len(columns) == 1 && columns[0].Name == "*")
}
