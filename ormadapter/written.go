package ormadapter

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
)

// This file has the steps on either side of a statement's SQL: noting the caller's models
// and choosing what to read back, and then noting the rows whose events are due.

// lookedAhead is what must be known from before the statement.
type lookedAhead struct {
	models []givenModel
	// wholeKeys is true if there are models, and each has every part of its primary key.
	wholeKeys bool
	// hasOr is true if an update or a delete may write rows other than its models'.
	hasOr bool
	// contested is for DO NOTHING: see findContestedKeys.
	contested map[string]bool
	// existing is for upserts: see findExisting.
	existing existingRows
}

// givenModel is a model as the caller passed it. Scanning RETURNING may change its key, or replace it with a fresh model.
type givenModel struct {
	key string
	log eventLog
}

func (w *write) lookAhead() error {
	if w.emitter == nil && !w.kind.records {
		return nil
	}
	ctx, rows := w.db.Statement.Context, w.rows()
	w.before.wholeKeys = len(rows) > 0
	for _, r := range rows {
		given := givenModel{key: r.primaryKey(ctx)}
		if w.kind.records {
			given.log = *r.log()
		}
		w.before.models = append(w.before.models, given)
		w.before.wholeKeys = w.before.wholeKeys && r.hasWholeKey(ctx)
	}
	if !w.mayHaveEvents() {
		return nil
	}
	w.before.hasOr = w.hasOr()
	w.findContestedKeys(rows)
	return w.findExisting(rows)
}

// chooseReading reads back only where the models and GORM's count leave a doubt, so that common writes cost nothing more.
func (w *write) chooseReading() reading {
	if !w.mayHaveEvents() {
		return readNothing
	}
	_, returns := w.returning()
	wantsEachRow := w.perRow || returns
	everything := readKeys
	if w.emitter != nil {
		everything = readWholeRows
	}
	if w.change == outbox.Created {
		if _, isUpsert := w.onConflict(); isUpsert && w.insertsModels() {
			return readKeys
		}
		if wantsEachRow && !w.insertsModels() {
			return everything
		}
		return readNothing
	}
	_, hasCondition := w.db.Statement.Clauses["WHERE"]
	hasKey := slices.ContainsFunc(w.before.models, func(m givenModel) bool { return m.key != "" })
	switch {
	case !w.before.wholeKeys && (wantsEachRow || hasKey):
		return everything
	case w.before.wholeKeys && wantsEachRow && hasCondition: // An Or can reach rows besides the models'.
		return everything
	case w.before.wholeKeys && w.kind.emits && w.change == outbox.Updated && w.rows()[0].isCopy:
		// GORM cannot set the new values on a model that was passed by value.
		return readWholeRows
	case w.before.wholeKeys && w.before.hasOr:
		return readKeys
	}
	return readNothing
}

// insertsModels is false for a Create from maps, or from structs of another type than its model.
func (w *write) insertsModels() bool {
	statement := w.db.Statement
	if value := dereference(statement.ReflectValue); value.Kind() == reflect.Struct {
		return (w.kind.records || w.kind.emits) && value.Type() == statement.Schema.ModelType
	}
	return w.hasList() && len(w.before.models) > 0
}

func (w *write) hasList() bool {
	kind := dereference(w.db.Statement.ReflectValue).Kind()
	return kind == reflect.Slice || kind == reflect.Array
}

// replacesModels is true if GORM puts the returned rows in a slice in place of the caller's models.
func (w *write) replacesModels() bool { return w.hasList() && w.scanMode()&gorm.ScanUpdate == 0 }

func (w *write) noteWritten() (err error) {
	if w.isAssociation && w.db.RowsAffected > 0 {
		w.root.wroteAssociation = true
	}
	if w.db.RowsAffected == 0 {
		if w.db.Statement.SQL.Len() == 0 && w.mayHaveEvents() {
			w.idle = w.rows()
		}
		return nil
	}
	if !w.wasWrapped && w.chooseReading() != readNothing {
		w.warnOnce(cmp.Or(w.emitter, w.db.Statement.Schema), callbackReplaced)
	}
	var written []row
	switch {
	case w.emitter == nil && !w.kind.records:
		if namesake := w.box.emitters.namesakeOf(tableOf(w.db.Statement)); namesake != nil {
			w.warnOnce(namesake, tableInDoubt)
		}
	case w.change != outbox.Created:
		written, err = w.changedRows()
	case w.insertsModels():
		written, err = w.insertedModels()
	default:
		written = w.insertedMaps()
	}
	if w.mayHaveEvents() {
		w.root.written = append(w.root.written, written...)
	}
	return err
}

// count is how many rows the statement wrote. With RETURNING, GORM counts the models that it filled or skipped instead.
func (w *write) count() int {
	if w.reading != readNothing {
		return len(w.stored)
	}
	return int(w.db.RowsAffected)
}

func (w *write) warnOfUnaskedRows() {
	if w.emitter != nil {
		w.warnOnce(w.emitter, emitterNotAsked)
	}
}

func (w *write) unclear() error {
	if !w.mayHaveEvents() && w.reading == readNothing {
		return nil
	}
	return fmt.Errorf("outbox: the statement wrote only some of its %d %s models, and GORM does not say which; "+
		"write them one at a time", len(w.before.models), w.db.Statement.Schema.Name)
}
