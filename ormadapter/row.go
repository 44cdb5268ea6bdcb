package ormadapter

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/recording"
)

type (
	// entry is one event that a model has recorded, and eventLog is all of a model's entries.
	entry    = recording.Entry[outbox.Event]
	eventLog = recording.Log[outbox.Event]
)

// row is a struct that stands for one database row in a write (one Create, Update or Delete). It is either
// a model that the caller passed, or a model that the plugin made and filled from the database.
type row struct {
	// value is the struct, and is addressable.
	value  reflect.Value
	schema *schema.Schema
	// change is what the write did to this row. In an upsert, some rows may be created and others updated.
	change outbox.Change
	// isCopy is true if the caller passed the model by value. GORM cannot set the fields of such
	// a model, and value is the plugin's own copy.
	isCopy bool
	// otherLog is for a statement with two structs, as in Model(&a).Updates(&b). It has the recorded events
	// of whichever struct is not in value, and is otherwise nil.
	otherLog *eventLog

	// skipEmitter is true if the model's OutboxEvents method ([outbox.Emitter]) must not be called, because the model's
	// fields do not describe a row that was written. The flag does not affect the events that the model has recorded.
	skipEmitter bool
	// errIfRecorded fails the write if the model has recorded an event that is yet to be enqueued, and
	// errIfEmitted if its OutboxEvents returns any. They are set where the event would describe the wrong row.
	errIfRecorded, errIfEmitted error
}

// newModel returns an addressable zero struct of a model's type.
func newModel(model *schema.Schema) reflect.Value { return reflect.New(model.ModelType).Elem() }

// model returns a pointer to the struct.
func (r row) model() any { return r.value.Addr().Interface() }

// log returns the model's recorded events, or nil if the model embeds no recorder.
func (r row) log() *eventLog { return recording.Of[outbox.Event](r.model()) }

// logs returns the two logs whose events go with this row: the model's own, and otherLog. Either may be nil.
func (r row) logs() []*eventLog { return []*eventLog{r.log(), r.otherLog} }

// hasEntries reports whether the row has a recorded event that is not yet known to be committed.
func (r row) hasEntries() bool {
	for _, log := range r.logs() {
		for range recording.NewestFirst(log) {
			return true
		}
	}
	return false
}

// newEntries returns the row's entries that have never been enqueued, in no useful order.
func (r row) newEntries() (entries []*entry) {
	for _, log := range r.logs() {
		for e := range recording.NewestFirst(log) {
			if e.Receipt != "" {
				break // A log is enqueued in order, so the older entries have been enqueued too.
			}
			entries = append(entries, e)
		}
	}
	return entries
}

// buildEvent makes an entry's event from the model's present state. The aggregate id defaults to the primary key.
func (r row) buildEvent(ctx context.Context, e *entry) (outbox.Event, error) {
	event, err := e.Build(r.model())
	event.AggregateID = cmp.Or(event.AggregateID, r.primaryKey(ctx))
	return event, err
}

// primaryKey returns the primary key as text, or "" if no part of it is set.
func (r row) primaryKey(ctx context.Context) string { return r.key(ctx, r.schema.PrimaryFields) }

// key returns the values of some fields as text, with ":" between them, or "" if all are zero.
func (r row) key(ctx context.Context, fields []*schema.Field) string {
	isSet := func(field *schema.Field) bool { return !field.ReflectValueOf(ctx, r.value).IsZero() }
	if !slices.ContainsFunc(fields, isSet) {
		return ""
	}
	return strings.Join(r.keyParts(ctx, fields), ":")
}

// keyParts returns the value of each field as text.
func (r row) keyParts(ctx context.Context, fields []*schema.Field) []string {
	texts := make([]string, len(fields))
	for i, field := range fields {
		value := field.ReflectValueOf(ctx, r.value)
		if value.Kind() != reflect.Pointer || !value.IsNil() {
			texts[i] = asText(reflect.Indirect(value).Addr().Interface())
		}
	}
	return texts
}

// asText formats one part of a key, given a pointer to its field. Bytes become hex.
func asText(pointer any) string {
	value := reflect.ValueOf(pointer).Elem().Interface()
	switch typed := pointer.(type) {
	case fmt.Stringer:
		return typed.String()
	case driver.Valuer:
		value, _ = typed.Value() // The statement calls Value too, and reports any error.
	}
	if bytes, isBinary := value.([]byte); isBinary {
		return hex.EncodeToString(bytes)
	}
	return fmt.Sprint(value)
}

// hasFullKey reports whether every part of the primary key is set. GORM leaves a part that is
// zero out of an update's condition, so a model with a partial key can match many rows.
func (r row) hasFullKey(ctx context.Context) bool {
	isZero := func(field *schema.Field) bool { return field.ReflectValueOf(ctx, r.value).IsZero() }
	return len(r.schema.PrimaryFields) > 0 && !slices.ContainsFunc(r.schema.PrimaryFields, isZero)
}

// hasSameColumns reports whether two models have the same value in every column.
func (r row) hasSameColumns(ctx context.Context, other row) bool {
	for _, field := range r.schema.FieldsByDBName {
		ours, theirs := field.ReflectValueOf(ctx, r.value), field.ReflectValueOf(ctx, other.value)
		if !reflect.DeepEqual(ours.Interface(), theirs.Interface()) {
			return false
		}
	}
	return true
}

// copyFrom sets the model's fields to the values that the database returned, and leaves its other fields alone.
func (r row) copyFrom(ctx context.Context, returned returnedRow) {
	for _, field := range returned.fields {
		field.ReflectValueOf(ctx, r.value).Set(field.ReflectValueOf(ctx, returned.value))
	}
}
