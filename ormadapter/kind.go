package ormadapter

import (
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm/schema"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/recording"
)

// modelKind says how a type of model gives events: by recording them, by deriving them from its state, both or neither.
type modelKind struct {
	// records is true if the type embeds [outbox.Recorder], and emits if it is an [outbox.Emitter].
	records, emits bool
	// hasHooks is true if the type has a GORM hook that runs during a write.
	hasHooks bool
	// unreachableRecorder names a field that holds an [outbox.Recorder] but is not embedded by value, so
	// that the plugin cannot read its events. It is "" if there is none.
	unreachableRecorder string
}

func (k modelKind) givesEvents() bool { return k.records || k.emits }

// modelKinds caches a modelKind for each reflect.Type.
var modelKinds sync.Map

// kindOf returns the kind of a statement's model. It refuses a model whose recorded events
// the plugin could not find, since they would be lost in silence.
func kindOf(model *schema.Schema) (modelKind, error) {
	if model == nil {
		return modelKind{}, nil // The statement names a table, and no model.
	}
	cached, found := modelKinds.Load(model.ModelType)
	if !found {
		cached = inspect(model)
		modelKinds.Store(model.ModelType, cached)
	}
	kind := cached.(modelKind)
	if kind.unreachableRecorder != "" {
		const cure = "embed one outbox.Recorder, by value and without a field name"
		return modelKind{}, fmt.Errorf("outbox: the events in %s.%s would be lost; %s",
			model.Name, kind.unreachableRecorder, cure)
	}
	return kind, nil
}

func inspect(model *schema.Schema) modelKind {
	if field := findUnreachableRecorder(model.ModelType); field != "" {
		return modelKind{unreachableRecorder: field}
	}
	blank := reflect.New(model.ModelType).Interface()
	_, emits := blank.(outbox.Emitter)
	hasBeforeHook := model.BeforeSave || model.BeforeCreate || model.BeforeUpdate || model.BeforeDelete
	hasAfterHook := model.AfterSave || model.AfterCreate || model.AfterUpdate || model.AfterDelete
	return modelKind{
		records:  recording.Of[outbox.Event](blank) != nil,
		emits:    emits,
		hasHooks: hasBeforeHook || hasAfterHook,
	}
}

// findUnreachableRecorder returns the name of a recorder field that is not embedded by value, or "".
func findUnreachableRecorder(model reflect.Type) string {
	for _, field := range reflect.VisibleFields(model) {
		switch field.Type {
		case reflect.TypeFor[*outbox.Recorder]():
			return field.Name
		case reflect.TypeFor[outbox.Recorder]():
			// On a zero struct, the lookup fails if the way to the field leads through an embedded pointer.
			_, err := reflect.Zero(model).FieldByIndexErr(field.Index)
			if err != nil || !field.Anonymous {
				return field.Name
			}
		}
	}
	return ""
}
