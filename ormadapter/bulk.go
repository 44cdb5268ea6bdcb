package ormadapter

import (
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// A bulk write is a statement that writes rows for which it has no models: an update or a
// delete by condition, or an insert from maps. This file knows which emitter such a
// statement concerns, and whether the user asked for its events.

// EmitPerRow makes bulk writes to these models' tables give events. A bulk write has no
// model for each row, as in gorm.G[User](db).Where(...).Delete(ctx), a Create from maps,
// or db.Table("users").Updates(...). The plugin adds RETURNING * to it, holds all of its
// rows in memory, and asks each for its events.
//
// Without it, a bulk write to an emitter's table gives no events, and the first one logs
// a warning through [slog.Default]. Call it at start-up, with a blank model: &User{}.
func (o *Outbox) EmitPerRow(models ...outbox.Emitter) error {
	for _, model := range models {
		statement := gorm.Statement{DB: o.db}
		if err := statement.Parse(model); err != nil {
			return fmt.Errorf("outbox: EmitPerRow needs a GORM model, and got %T: %w", model, err)
		}
		o.emitters.perRow.Store(statement.Schema.ModelType, true)
		o.emitters.byTable.Store(statement.Schema.Table, statement.Schema)
	}
	return nil
}

// emitters is what an outbox has learnt about its models.
type emitters struct {
	// byTable maps a table's name to the *schema.Schema of its emitter, once that has been
	// written or passed to EmitPerRow.
	byTable sync.Map
	// perRow is a set of reflect.Type, and warned a set of warning.
	perRow, warned sync.Map
}

type warning struct {
	model   reflect.Type
	message string
}

// of returns the emitter whose table a statement writes, or nil, and whether it was passed to EmitPerRow.
func (e *emitters) of(statement *gorm.Statement, kind modelKind) (emitter *schema.Schema, perRow bool) {
	if kind.emits {
		emitter = statement.Schema
		e.byTable.LoadOrStore(emitter.Table, emitter)
	} else if known, found := e.byTable.Load(tableOf(statement)); found && !kind.records {
		emitter = known.(*schema.Schema)
	} else {
		return nil, false
	}
	_, perRow = e.perRow.Load(emitter.ModelType)
	return emitter, perRow
}

// namesakeOf returns an emitter whose table has this name but for its schema or its case, or nil. Whether
// "public.users" is the table "users" depends on the connection's search path, so such a write is only warned of.
func (e *emitters) namesakeOf(table string) *schema.Schema {
	written := "." + strings.ToLower(table)
	for _, known := range e.byTable.Range {
		emitter := known.(*schema.Schema)
		if own := "." + strings.ToLower(emitter.Table); strings.HasSuffix(written, own) || strings.HasSuffix(own, written) {
			return emitter
		}
	}
	return nil
}

// tableOf returns the name of a statement's table as a model would give it: with no quotes and no alias.
func tableOf(statement *gorm.Statement) string {
	if statement.TableExpr == nil {
		return statement.Table
	}
	name, _, _ := strings.Cut(statement.TableExpr.SQL, " ")
	return strings.NewReplacer(`"`, "", "`", "").Replace(name)
}

// warnOnce logs that a write left out some of a model's events, unless this model has been warned of in the same words.
func (w *write) warnOnce(model *schema.Schema, message string) {
	if _, said := w.box.emitters.warned.LoadOrStore(warning{model.ModelType, message}, true); !said {
		slog.WarnContext(w.db.Statement.Context, message, "model", model.Name, "table", model.Table, "change", string(w.change))
	}
}

const (
	emitterNotAsked = "outbox: a bulk write gave no events, since it has no model for each row; " +
		"pass the model to EmitPerRow to get them"
	tableInDoubt = "outbox: a write gave no events, though its table may be this model's, named with or without a schema; " +
		"if it is, add Model(...) to the statement and pass the model to EmitPerRow"
	hookEventUnsent = "outbox: an event that a hook recorded in a bulk write was not sent, since it belongs to no row; " +
		"load the models and write those, or implement outbox.Emitter and call EmitPerRow"
	callbackReplaced = "outbox: events may be missing or wrong, since another plugin has replaced GORM's callback; " +
		"pass the outbox to db.Use after that plugin"
)
