package ormadapter

import (
	"log/slog"
	"reflect"

	"gorm.io/gorm/schema"
)

// The plugin logs these warnings when a write succeeds without events that the user may expect.
const (
	warnBulkWrite = "outbox: a bulk write gave no events, since it has no model for each row; " +
		"pass the model to EmitPerRow to get them"
	warnSimilarTable = "outbox: a write gave no events, though its table may be this model's, named with or without a schema; " +
		"if it is, add Model(...) to the statement and pass the model to EmitPerRow"
	warnHookEventDropped = "outbox: an event that a hook recorded in a bulk write was not sent, since it belongs to no row; " +
		"load the models and write those, or implement outbox.Emitter and call EmitPerRow"
	warnCallbackReplaced = "outbox: events may be missing or wrong, since another plugin has replaced GORM's callback; " +
		"pass the outbox to db.Use after that plugin"
)

// warning identifies a message that has been logged about a type of model.
type warning struct {
	model   reflect.Type
	message string
}

// warnOnce logs a message about a model, unless this outbox has logged the same message about that model before.
func (w *write) warnOnce(model *schema.Schema, message string) {
	_, logged := w.plugin.emitters.warned.LoadOrStore(warning{model.ModelType, message}, true)
	if !logged {
		slog.WarnContext(w.db.Statement.Context, message, "model", model.Name, "table", model.Table, "change", string(w.change))
	}
}

// warnOfBulkWrite warns that the statement wrote rows which gave no events, because the caller passed no
// model for them. It does nothing unless the table's model is an emitter, which derives its events from a
// row's state, since no other model could have given events for such rows.
func (w *write) warnOfBulkWrite() {
	if w.emitter != nil {
		w.warnOnce(w.emitter, warnBulkWrite)
	}
}
