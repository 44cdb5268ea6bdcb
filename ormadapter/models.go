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
	"sync"

	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/recording"
)

type (
	entry    = recording.Entry[outbox.Event]
	eventLog = recording.Log[outbox.Event]
)

// modelKind says how a type of model gives events.
type modelKind struct {
	records, emits, hasHooks bool
	// unseen names a field that holds a recorder where the plugin cannot reach it.
	unseen string
}

var modelKinds sync.Map

func kindOf(s *schema.Schema) (modelKind, error) {
	if s == nil {
		return modelKind{}, nil // The statement names a table, and no model.
	}
	cached, found := modelKinds.Load(s.ModelType)
	if !found {
		cached = inspect(s)
		modelKinds.Store(s.ModelType, cached)
	}
	kind := cached.(modelKind)
	if kind.unseen != "" {
		return modelKind{}, fmt.Errorf("outbox: the events in %s.%s would be lost; embed one outbox.Recorder, by value and without a field name", s.Name, kind.unseen)
	}
	return kind, nil
}

func inspect(s *schema.Schema) (kind modelKind) {
	for _, field := range reflect.VisibleFields(s.ModelType) {
		byPointer := field.Type == reflect.TypeFor[*outbox.Recorder]()
		if byPointer || field.Type == reflect.TypeFor[outbox.Recorder]() {
			if _, err := reflect.Zero(s.ModelType).FieldByIndexErr(field.Index); byPointer || err != nil || !field.Anonymous {
				return modelKind{unseen: field.Name}
			}
		}
	}
	model := reflect.New(s.ModelType).Interface()
	_, kind.emits = model.(outbox.Emitter)
	kind.records = recording.Of[outbox.Event](model) != nil
	kind.hasHooks = s.BeforeSave || s.AfterSave || s.BeforeCreate || s.AfterCreate || s.BeforeUpdate || s.AfterUpdate || s.BeforeDelete || s.AfterDelete
	return kind
}

// row is a model in a write.
type row struct {
	// value is an addressable struct.
	value  reflect.Value
	schema *schema.Schema
	change outbox.Change
	// silent rows give only what they have recorded.
	silent bool
	// isCopy is true if the caller passed the model by value, so that GORM cannot set its fields.
	isCopy bool
	// cannotRecord and cannotEmit fail the write if the model gives an event in that way, since it would describe the wrong row.
	cannotRecord, cannotEmit error
	// twin is the statement's other model, as in Model(&a).Updates(&b). It may have recorded events too.
	twin *eventLog
}

func (r row) model() any { return r.value.Addr().Interface() }

func (r row) log() *eventLog { return recording.Of[outbox.Event](r.model()) }

func (r row) logs() []*eventLog { return []*eventLog{r.log(), r.twin} }

func (r row) hasEntries() bool {
	for _, log := range r.logs() {
		for range recording.Backward(log) {
			return true
		}
	}
	return false
}

// newEntries returns the entries that have never been enqueued, in no useful order. They are always a log's newest.
func (r row) newEntries() (entries []*entry) {
	for _, log := range r.logs() {
		for e := range recording.Backward(log) {
			if e.Receipt != "" {
				break
			}
			entries = append(entries, e)
		}
	}
	return entries
}

func (r row) build(ctx context.Context, e *entry) (outbox.Event, error) {
	event, err := e.Build(r.model())
	event.AggregateID = cmp.Or(event.AggregateID, r.primaryKey(ctx))
	return event, err
}

// key returns the fields' values as text, or "" if all are unset.
func (r row) key(ctx context.Context, fields []*schema.Field) string {
	texts, unset := make([]string, len(fields)), true
	for i, field := range fields {
		value := field.ReflectValueOf(ctx, r.value)
		if unset = unset && value.IsZero(); value.Kind() != reflect.Pointer || !value.IsNil() {
			texts[i] = asText(reflect.Indirect(value).Addr().Interface())
		}
	}
	if unset {
		return ""
	}
	return strings.Join(texts, ":")
}

func (r row) primaryKey(ctx context.Context) string { return r.key(ctx, r.schema.PrimaryFields) }

// hasWholeKey is false if any part of the primary key is unset, since GORM leaves that part out of an update's condition.
func (r row) hasWholeKey(ctx context.Context) bool {
	isUnset := func(field *schema.Field) bool { return field.ReflectValueOf(ctx, r.value).IsZero() }
	return len(r.schema.PrimaryFields) > 0 && !slices.ContainsFunc(r.schema.PrimaryFields, isUnset)
}

// hasColumnsOf reports whether two models have the same value in every column.
func (r row) hasColumnsOf(ctx context.Context, other row) bool {
	for _, field := range r.schema.FieldsByDBName {
		ours, theirs := field.ReflectValueOf(ctx, r.value), field.ReflectValueOf(ctx, other.value)
		if !reflect.DeepEqual(ours.Interface(), theirs.Interface()) {
			return false
		}
	}
	return true
}

// adopt sets the fields that were read back.
func (r row) adopt(ctx context.Context, stored storedRow) {
	for _, field := range stored.fields {
		field.ReflectValueOf(ctx, r.value).Set(field.ReflectValueOf(ctx, stored.value))
	}
}

// newModel returns a blank, addressable model.
func newModel(model *schema.Schema) reflect.Value { return reflect.New(model.ModelType).Elem() }

func asText(pointer any) string {
	value := reflect.ValueOf(pointer).Elem().Interface()
	switch typed := pointer.(type) {
	case fmt.Stringer:
		return typed.String()
	case driver.Valuer:
		value, _ = typed.Value() // The write has already succeeded with it, or is about to fail on it.
	}
	if bytes, isBinary := value.([]byte); isBinary {
		return hex.EncodeToString(bytes)
	}
	return fmt.Sprint(value)
}

// rows returns the statement's models as they are now, if they are of a kind that has events.
func (w *write) rows() (rows []row) {
	if !w.kind.records && !w.kind.emits {
		return nil
	}
	statement := w.db.Statement
	add := func(value reflect.Value) {
		if value = dereference(value); !value.IsValid() || value.Type() != statement.Schema.ModelType {
			return
		}
		r := row{value: value, schema: statement.Schema, change: w.change, isCopy: !value.CanAddr()}
		if r.isCopy {
			r.value = newModel(r.schema)
			r.value.Set(value)
		}
		rows = append(rows, r)
	}
	if list := dereference(statement.ReflectValue); list.Kind() == reflect.Slice || list.Kind() == reflect.Array {
		for i := range list.Len() {
			add(list.Index(i))
		}
		return rows
	}
	add(reflect.ValueOf(statement.Model))
	add(reflect.ValueOf(statement.Dest))
	if len(rows) < 2 {
		return rows
	}
	if w.change == outbox.Created || rows[0].primaryKey(statement.Context) == "" && rows[1].primaryKey(statement.Context) != "" {
		slices.Reverse(rows)
	}
	if rows[0].log() != rows[1].log() {
		rows[0].twin = rows[1].log()
	}
	return rows[:1]
}

func dereference(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

func (w *write) mayHaveEvents() bool {
	return w.perRow || w.kind.records && w.kind.hasHooks || w.hasEvents()
}

func (w *write) hasEvents() bool {
	return w.kind.emits || slices.ContainsFunc(w.rows(), row.hasEntries)
}

// stamp notes which write first saw each entry, to tell a retry's events from the first try's.
func (w *write) stamp(fromHook bool) {
	for _, r := range w.rows() {
		for _, e := range r.newEntries() {
			if e.Write == 0 {
				e.Write, e.FromHook = w.number, fromHook
			}
		}
	}
}
