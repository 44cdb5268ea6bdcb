package ormadapter

import (
	"errors"
	"fmt"
	"slices"
)

// This file pairs the rows that an Update or a Delete wrote with the caller's models.
//
// Usually each model names its own row, and the count of rows confirms that all were written.
// Otherwise the rows have been read back with RETURNING, and are matched to the models by primary key:
//
//	db.Where("id = 2").Or("id = 404").Model(&User{ID: 1}).Update("plan", "free")
//
// GORM makes that "id = 2 OR id = 404 AND id = 1", which writes row 2 alone. User 1 is not among the
// returned rows, so its OutboxEvents method is not called, and the write fails if it has recorded any. Row
// 2 has no model. It gives events of its own if all of its columns were read back, as they are if the user
// has passed the model to EmitPerRow, and otherwise a warning is logged.

const cureForOr = "to write only the model's row, group the conditions: Where(db.Where(a).Or(b))"

var errWroteAnotherRow = errors.New(
	"they were recorded on one model, and an Or led the statement to another row; " + cureForOr)

// changedRows returns the rows whose events an Update or a Delete must enqueue.
func (w *write) changedRows() ([]row, error) {
	ctx := w.db.Statement.Context
	models := w.models()
	// passed has the primary keys of the models as the caller passed them, each with that model's recorded events.
	passed := map[string]eventLog{}
	for _, model := range w.before.models {
		passed[model.key] = model.log
	}
	if w.kind.records && w.replacesModels() {
		// GORM has refilled the caller's slice with fresh models, which must get the recorded events back.
		for _, r := range models {
			if log, found := passed[r.primaryKey(ctx)]; found {
				*r.log() = log
			}
		}
	}
	// A returned primary key that the caller did not pass can belong to another row only if the condition has an Or.
	// Without an Or, either the update has changed a model's key, or the database spells the same key differently.
	wroteOtherRow := w.before.hasOr && slices.ContainsFunc(w.returned, func(returned returnedRow) bool {
		_, wasPassed := passed[returned.primaryKey(ctx)]
		return !wasPassed
	})
	if wroteOtherRow && w.before.fullKeys && w.setsKey {
		return nil, fmt.Errorf("outbox: the update has an Or and changes the primary key of %s, so there is no telling "+
			"which row it wrote; %s", w.db.Statement.Schema.Name, cureForOr)
	}
	rowsMayDiffer := !w.before.fullKeys || wroteOtherRow || len(w.returned) > len(w.before.models)
	if w.readBack != readNothing && rowsMayDiffer {
		return w.matchByKey(models, passed), nil
	}
	return w.matchByCount(models)
}

// matchByCount takes every model that has a primary key as written. It fails if the statement
// wrote fewer rows than there are models, and warns if it wrote rows that have no model.
func (w *write) matchByCount(models []row) ([]row, error) {
	ctx := w.db.Statement.Context
	if w.rowCount() < len(models) {
		return nil, w.partialWriteError()
	}
	withKey := 0
	for i := range models {
		if models[i].primaryKey(ctx) == "" {
			models[i].skipEmitter = true // A model without a key only names the table.
		} else {
			withKey++
		}
	}
	if len(models) == 1 && models[0].isCopy && w.readBack == readAllColumns {
		models[0].copyFrom(ctx, w.returned[0]) // GORM could not set the new values on a model passed by value.
	}
	if w.rowCount() > withKey {
		w.warnOfBulkWrite()
	}
	if w.plugin.dialect.WithoutReturning != nil && w.before.fullKeys && !w.setsKey {
		return models, w.respellKeys(models)
	}
	return models, nil
}

// respellKeys gives a model its row's own spelling of the key. By MySQL's default collations the key "ANN" selects the
// row "ann", whose events would otherwise have two aggregate ids, and so no order.
func (w *write) respellKeys(models []row) error {
	ctx, unpaired := w.db.Statement.Context, map[string]returnedRow{}
	for _, returned := range w.returned {
		unpaired[returned.primaryKey(ctx)] = returned
	}
	misspelt := slices.DeleteFunc(slices.Clone(models), func(model row) bool {
		_, isPaired := unpaired[model.primaryKey(ctx)]
		delete(unpaired, model.primaryKey(ctx))
		return isPaired
	})
	if len(misspelt) > 1 && len(unpaired) > 1 {
		return fmt.Errorf("outbox: the rows of %s spell their keys otherwise than the models do; load the models and write those",
			w.db.Statement.Schema.Name)
	}
	for _, returned := range unpaired {
		returned.fields = returned.schema.PrimaryFields
		for _, model := range misspelt {
			model.copyFrom(ctx, returned)
		}
	}
	return nil
}

// matchByKey pairs the returned rows with the caller's models by primary key. It returns the
// models, followed by the rows that have no model if all of their columns were read back.
func (w *write) matchByKey(models []row, passed map[string]eventLog) (written []row) {
	ctx := w.db.Statement.Context
	indexByKey := map[string]int{}
	for i, returned := range w.returned {
		indexByKey[returned.primaryKey(ctx)] = i
	}
	hasModel := make([]bool, len(w.returned))
	for _, r := range models {
		key := r.primaryKey(ctx)
		i, wasReturned := indexByKey[key]
		_, wasPassed := passed[key] // If not, GORM has scanned a returned row, with its key, into the model.
		switch {
		case key == "":
			r.skipEmitter = true // A model without a key only names the table.
		case w.before.fullKeys && (!wasReturned || !wasPassed):
			// An Or has missed the model's row. GORM may have scanned another row into the model.
			r.skipEmitter = true
			r.errIfRecorded = errWroteAnotherRow
		case !wasReturned && r.hasFullKey(ctx):
			continue // The model's row was not written, so the model keeps its events for its next write.
		case !wasReturned || !wasPassed && !w.hasSlice() && len(w.returned) > 1:
			// The model has only part of a composite primary key, or GORM has scanned the first of several rows into it.
			r.skipEmitter = true
			r.errIfRecorded = fmt.Errorf("they were recorded on one model, which does not name the %d rows that were written; "+
				"load the models and write those", len(w.returned))
		case !wasPassed && !w.returnsAllColumns():
			r.skipEmitter = true // The model has only the few columns that the caller's RETURNING names.
		default:
			hasModel[i] = true
			if r.isCopy {
				r.copyFrom(ctx, w.returned[i])
			}
		}
		written = append(written, r)
	}
	for i, returned := range w.returned {
		if hasModel[i] {
			continue
		}
		if w.readBack == readAllColumns {
			written = append(written, returned.row)
		} else {
			w.warnOfBulkWrite()
		}
	}
	return written
}
