package ormadapter

import (
	"fmt"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
)

// A bulk write is a statement that writes rows for which it has no models: an update or a delete by condition, or
// an insert from maps. This file finds the emitter (a model that derives events from its state, an
// [outbox.Emitter]) whose table such a statement writes, and whether the user has asked for an event from each row.
//
//	db.Table("users").Where("plan = 'trial'").Update("plan", "free")
//
// This statement names no model, so the plugin looks "users" up among the emitters that it has seen:
//
//   - If User was passed to EmitPerRow, each row is read back into a User and asked for its events.
//   - If a User has only been written before, there are no events, and a warning is logged once.
//   - If the plugin has never seen a User, there are no events and no warning.

// EmitPerRow makes bulk writes to these models' tables give events. A bulk write has no
// model for each row, as in gorm.G[User](db).Where(...).Delete(ctx), a Create from maps,
// or db.Table("users").Updates(...). The plugin reads its rows back, holds all
// of them in memory, and asks each for its events.
//
// Without EmitPerRow, a bulk write to an emitter's table gives no events, and the first one logs a warning
// through [slog.Default]. Call EmitPerRow at start-up, with an empty model such as &User{}.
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

// emitters is what an outbox has learnt about its models. It is safe for concurrent use.
type emitters struct {
	// byTable maps a table's name to the *schema.Schema of its emitter. An emitter is added
	// when it is first written, or passed to EmitPerRow.
	byTable sync.Map
	// perRow has a key for the reflect.Type of each model that was passed to EmitPerRow.
	perRow sync.Map
	// warned has a key of type warning for each message that has been logged about a model.
	warned sync.Map
}

// lookUp returns the emitter whose table a statement writes, or nil, and whether that emitter was passed to
// EmitPerRow. If the statement's own model is an emitter, lookUp remembers its table for later statements.
func (e *emitters) lookUp(statement *gorm.Statement, kind modelKind) (emitter *schema.Schema, perRow bool) {
	switch {
	case kind.emits:
		emitter = statement.Schema
		e.byTable.LoadOrStore(emitter.Table, emitter)
	case kind.records:
		return nil, false // A model that embeds outbox.Recorder has its own events, even if an emitter shares its table.
	default:
		known, found := e.byTable.Load(tableOf(statement))
		if !found {
			return nil, false
		}
		emitter = known.(*schema.Schema)
	}
	_, perRow = e.perRow.Load(emitter.ModelType)
	return emitter, perRow
}

// withSimilarTable returns an emitter whose table has the given name, apart from letter case or a schema prefix
// that only one of the two names has. It returns nil if there is none. Whether "public.users" is the table
// "users" depends on the connection's settings, so such a match is good for a warning and not for events.
func (e *emitters) withSimilarTable(table string) *schema.Schema {
	// The leading dots keep "old_users" from matching "users".
	written := "." + strings.ToLower(table)
	for _, known := range e.byTable.Range {
		emitter := known.(*schema.Schema)
		own := "." + strings.ToLower(emitter.Table)
		if strings.HasSuffix(written, own) || strings.HasSuffix(own, written) {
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
