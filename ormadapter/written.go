package ormadapter

import (
	"cmp"
	"fmt"

	"github.com/outbox/outbox"
)

// noteWritten is the callback just after the statement's SQL. It works out which rows were written, and
// hands them to the root write: this statement or, if this one saves associations, the caller's statement
// that led to it. The root enqueues their events once all associations are saved.
func (w *write) noteWritten() error {
	// MySQL does not count an association that stays as it was, where other databases do.
	if w.isAssociation && (w.db.RowsAffected > 0 || w.plugin.dialect.WithoutReturning != nil) {
		w.root.wroteAssociation = true
	}
	if w.db.RowsAffected == 0 && len(w.returned)+len(w.inserted) == 0 {
		ranNoSQL := w.db.Statement.SQL.Len() == 0
		if ranNoSQL && w.mayHaveEvents() {
			w.unchanged = w.models()
		}
		return nil
	}
	if !w.ranWrapped && w.chooseReadBack() != readNothing {
		w.warnOnce(cmp.Or(w.emitter, w.db.Statement.Schema), warnCallbackReplaced)
	}
	written, err := w.writtenRows()
	if w.mayHaveEvents() {
		w.root.written = append(w.root.written, written...)
	}
	return err
}

func (w *write) writtenRows() ([]row, error) {
	switch {
	case w.emitter == nil && !w.kind.records:
		// No model with events is known for this table, unless the statement spells its name differently.
		if emitter := w.plugin.emitters.withSimilarTable(tableOf(w.db.Statement)); emitter != nil {
			w.warnOnce(emitter, warnSimilarTable)
		}
		return nil, nil
	case w.change != outbox.Created:
		return w.changedRows()
	case w.insertsModels() && w.wasSplit:
		return w.inserted, nil
	case w.insertsModels():
		return w.insertedModels()
	default:
		return w.insertedMaps(), nil
	}
}

// rowCount is how many rows the statement wrote. It prefers the rows that the plugin read back with RETURNING, because
// for a statement with that clause GORM's RowsAffected counts the models that it filled or skipped, and not the rows.
func (w *write) rowCount() int {
	if w.readBack != readNothing {
		return len(w.returned)
	}
	return int(w.db.RowsAffected)
}

// partialWriteError is the error for a statement that wrote some of its models, when the plugin cannot
// tell which. It is nil if the write has no events, since it then does not matter.
func (w *write) partialWriteError() error {
	if !w.mayHaveEvents() && w.readBack == readNothing {
		return nil
	}
	return fmt.Errorf("outbox: the statement wrote only some of its %d %s models, and GORM does not say which; "+
		"write them one at a time", len(w.before.models), w.db.Statement.Schema.Name)
}
