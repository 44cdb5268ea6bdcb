package ormadapter

import (
	"errors"
	"reflect"

	"github.com/outbox/outbox"
)

// This file pairs the rows that a Create wrote with the caller's models.
//
// A plain insert writes one row for each model, in order. An insert with ON CONFLICT DO NOTHING
// may skip some, so the keys of its rows are read back with RETURNING and matched to the models:
//
//	models         {ID: 8}  {ID: 9}  {no key}
//	returned keys  9, 31
//
// Key 9 is the second model's. No model has key 31, so the database generated it for the third.
// The first model was skipped, and gives no events. Had there been two models without a key,
// either could have got 31, and the write would fail instead of guessing.

// insertsModels reports whether a Create was given models of a type that records or emits events. It is
// false for a Create from maps, or from structs of another type than the statement's model.
func (w *write) insertsModels() bool {
	statement := w.db.Statement
	if value := dereference(statement.ReflectValue); value.Kind() == reflect.Struct {
		return w.kind.givesEvents() && value.Type() == statement.Schema.ModelType
	}
	return w.hasSlice() && len(w.before.models) > 0
}

// insertedModels returns the models whose rows a Create inserted or, in an upsert, updated.
func (w *write) insertedModels() ([]row, error) {
	models := w.models()
	modelIndexes, known := w.modelIndexes()
	if !known {
		return nil, w.partialWriteError()
	}
	var written []row
	for rowIndex, modelIndex := range modelIndexes {
		passed := w.before.models[modelIndex]
		var r row
		if w.replacesModels() {
			// GORM has refilled the caller's slice with a fresh model for each row, which has recorded nothing.
			r = models[rowIndex]
			if w.kind.records {
				*r.log() = passed.log
			}
		} else {
			r = models[modelIndex]
		}
		if w.readBack != readNothing {
			// Of the statements that insert models, only an upsert (a Create with ON CONFLICT) has its rows read back.
			var changed bool
			if r.change, changed = w.resolveUpsert(r, passed, w.returned[rowIndex]); !changed {
				continue
			}
		}
		written = append(written, r)
	}
	return written, nil
}

// modelIndexes returns, for each row that a Create wrote, the index of the model that the row came from. The result
// known is false if that cannot be worked out. It relies on the database returning rows in the order of their models.
func (w *write) modelIndexes() (indexes []int, known bool) {
	if w.rowCount() == len(w.before.models) {
		for i := range w.before.models {
			indexes = append(indexes, i)
		}
		return indexes, true
	}
	// Some models were skipped. Unless that was by DO NOTHING, GORM has scanned the returned rows into the
	// first models of the slice, even if other models were the ones written, so the models cannot be trusted.
	if conflict, _ := w.onConflict(); !conflict.DoNothing || w.readBack == readNothing {
		return nil, false
	}
	return w.modelIndexesByKey()
}

// modelIndexesByKey is modelIndexes for an insert in which DO NOTHING has skipped some models.
func (w *write) modelIndexesByKey() (indexes []int, known bool) {
	firstWithKey := map[string]int{}
	var keyless []int
	for i, model := range w.before.models {
		if model.key == "" {
			keyless = append(keyless, i)
		} else if _, seen := firstWithKey[model.key]; !seen {
			firstWithKey[model.key] = i
		}
	}
	generatedKeys := 0
	for _, returned := range w.returned {
		key := returned.primaryKey(w.db.Statement.Context)
		if w.before.ambiguousKeys[key] {
			return nil, false
		}
		index, found := firstWithKey[key]
		if !found {
			if generatedKeys == len(keyless) {
				return nil, false
			}
			index = keyless[generatedKeys]
			generatedKeys++
		}
		indexes = append(indexes, index)
	}
	// If only some of the models without a key were written, there is no telling which got the generated keys.
	return indexes, generatedKeys == 0 || generatedKeys == len(keyless)
}

// findAmbiguousKeys returns the primary keys that different models share in an insert with DO NOTHING.
// The first model with such a key may be skipped for a conflict on another column, and the second
// inserted. A returned key then does not say which of the two was written.
func (w *write) findAmbiguousKeys(models []row) map[string]bool {
	conflict, _ := w.onConflict()
	if !conflict.DoNothing || len(models) == 0 { // A statement without models may have no schema to look at.
		return nil
	}
	if len(conflict.Columns) > 0 && w.conflictsOnKey() {
		return nil // Only a conflict on the key skips a model, so the first model with each key wins.
	}
	ambiguous := map[string]bool{}
	firstWithKey := map[string]row{}
	for i, r := range models {
		key := w.before.models[i].key
		if first, seen := firstWithKey[key]; !seen {
			firstWithKey[key] = r
		} else if key != "" && !r.hasSameColumns(w.db.Statement.Context, first) {
			ambiguous[key] = true
		}
	}
	return ambiguous
}

var errCreatedFromMap = errors.New("the model is blank; write a struct and not a map, or pass the model to EmitPerRow")

// insertedMaps returns the rows of a Create that has no model for each row, as in
// Model(&User{}).Create(maps). The result has the struct that was passed to Model, if there is
// one, and then the rows that were read back.
func (w *write) insertedMaps() []row {
	written := w.models()
	hasAllColumns := w.readBack == readAllColumns
	if !hasAllColumns {
		if len(written) > 0 && written[0].primaryKey(w.db.Statement.Context) != "" {
			return written // In Model(&user).Create(values), a user that has a key stands for the row.
		}
		w.warnOfBulkWrite()
	}
	for i := range written {
		written[i].skipEmitter = hasAllColumns // The returned rows are asked for events in place of this struct.
		written[i].errIfEmitted = errCreatedFromMap
	}
	for _, returned := range w.returned {
		if returned.updated {
			returned.change = outbox.Updated
		}
		written = append(written, returned.row)
	}
	return written
}
