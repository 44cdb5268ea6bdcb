package ormadapter

import (
	"errors"

	"github.com/outbox/outbox"
)

// This file pairs the rows that a Create wrote with the caller's models.

// insertedModels returns the models that a Create wrote.
func (w *write) insertedModels() (written []row, _ error) {
	ctx, rows := w.db.Statement.Context, w.rows()
	origins, known := w.origins()
	if !known {
		return nil, w.unclear()
	}
	for i, origin := range origins {
		var r row
		if !w.replacesModels() {
			r = rows[origin]
		} else if r = rows[i]; w.kind.records {
			*r.log() = w.before.models[origin].log
		}
		if w.reading != readNothing {
			old, existed := w.before.existing.of(ctx, r)
			if w.stored[i].updated || existed && !w.reportsConflicts() {
				r.change = outbox.Updated
			}
			// After a conflict on another column the row keeps its own key, and the model's names no row.
			if w.before.models[origin].key == "" || r.change == outbox.Updated && !w.conflictsOnKey() {
				r.adopt(ctx, w.stored[i])
			}
			if link := w.linkFields(); existed && len(link) > 0 && old.key(ctx, link) == r.key(ctx, link) {
				continue
			}
		}
		written = append(written, r)
	}
	return written, nil
}

// origins returns, for each row that a Create wrote, the index of the model that it came from. Rows come in the models' order.
func (w *write) origins() (origins []int, known bool) {
	ctx, models := w.db.Statement.Context, w.before.models
	if w.count() == len(models) {
		for i := range models {
			origins = append(origins, i)
		}
		return origins, true
	}
	// GORM hands the rows of any other statement to the first models, whichever were written.
	if conflict, _ := w.onConflict(); !conflict.DoNothing || w.reading == readNothing {
		return nil, false
	}
	byKey, keyless := map[string]int{}, []int(nil)
	for i, model := range models {
		if _, repeated := byKey[model.key]; model.key == "" {
			keyless = append(keyless, i)
		} else if !repeated {
			byKey[model.key] = i
		}
	}
	generated := 0
	for _, stored := range w.stored {
		key := stored.primaryKey(ctx)
		if w.before.contested[key] {
			return nil, false
		}
		origin, found := byKey[key]
		if !found {
			if generated == len(keyless) {
				return nil, false
			}
			origin = keyless[generated]
			generated++
		}
		origins = append(origins, origin)
	}
	// If some models without a key were skipped, there is no telling which got the generated keys.
	return origins, generated == 0 || generated == len(keyless)
}

// findContestedKeys notes the keys that DO NOTHING is given on models that differ. The first of them may
// be skipped for a conflict on another column, and then the key does not say which model was written.
func (w *write) findContestedKeys(rows []row) {
	conflict, _ := w.onConflict()
	if !conflict.DoNothing || len(conflict.Columns) > 0 && w.conflictsOnKey() {
		return
	}
	ctx, firstWith := w.db.Statement.Context, map[string]row{}
	w.before.contested = map[string]bool{}
	for i, r := range rows {
		key := w.before.models[i].key
		if first, repeated := firstWith[key]; !repeated {
			firstWith[key] = r
		} else if key != "" && !r.hasColumnsOf(ctx, first) {
			w.before.contested[key] = true
		}
	}
}

// insertedMaps returns the rows of a Create that has no model for each.
func (w *write) insertedMaps() []row {
	written := w.rows() // At most the one that was passed to Model.
	if w.reading != readWholeRows {
		if len(written) > 0 && written[0].primaryKey(w.db.Statement.Context) != "" {
			return written // Model(&user).Create(values) says that user stands for the row.
		}
		w.warnOfUnaskedRows()
	}
	for i := range written {
		written[i].silent, written[i].cannotEmit = w.reading == readWholeRows, errCreatedFromMap
	}
	for _, stored := range w.stored {
		if stored.updated {
			stored.change = outbox.Updated
		}
		written = append(written, stored.row)
	}
	return written
}

var errCreatedFromMap = errors.New("the model is blank; write a struct and not a map, or pass the model to EmitPerRow")
