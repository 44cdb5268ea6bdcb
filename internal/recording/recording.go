// Package recording is the state behind outbox.Recorder. It has functions where methods
// would do, because methods would show up on every model that embeds a recorder.
package recording

import (
	"iter"
	"reflect"
	"slices"

	"github.com/google/uuid"
)

// Log is a model's recorded events. A copy shares the entries so far and no later
// ones, and leaves the model comparable.
type Log[Event any] struct{ last *Entry[Event] }

// Entry is one recorded event, and how far it has got.
type Entry[Event any] struct {
	// Build takes a pointer to the model that was written.
	Build func(model any) (Event, error)
	// Write numbers the first write that saw the entry, and FromHook is true if one of
	// that write's hooks recorded it.
	Write    uint64
	FromHook bool
	// ID and Receipt are set once it has been enqueued, in a transaction that may roll back.
	ID      uuid.UUID
	Receipt string
	// Last is the event as its latest write built it.
	Last *Event
	// Early is set while it is enqueued ahead of the step of a retry that will record it again.
	Early bool
	// WithEarly is set if, when it was enqueued, it or an older entry was Early.
	WithEarly bool
	// Done is set once it is known to be committed, or has been merged into another.
	Done bool

	previous *Entry[Event]
}

func (l *Log[Event]) recordingLog() *Log[Event] { return l } //nolint:unused // Of calls it, through an interface.

// Of returns the log of a pointer to a model that embeds one, and otherwise nil.
func Of[Event any](model any) *Log[Event] {
	if owner, ok := model.(interface{ recordingLog() *Log[Event] }); ok && !isNilPointer(model) {
		return owner.recordingLog()
	}
	return nil
}

func isNilPointer(model any) bool {
	value := reflect.ValueOf(model)
	return value.Kind() == reflect.Pointer && value.IsNil()
}

// Add records an event.
func Add[Event any](log *Log[Event], build func(model any) (Event, error)) {
	log.last = &Entry[Event]{Build: build, previous: log.last}
}

// Backward yields the entries that are not done, newest first, and lets go of the done ones that it passes. The log may be nil.
func Backward[Event any](log *Log[Event]) iter.Seq[*Entry[Event]] {
	return func(yield func(*Entry[Event]) bool) {
		if log == nil {
			return
		}
		for link := &log.last; *link != nil; {
			if entry := *link; entry.Done {
				*link = entry.previous
			} else if link = &entry.previous; !yield(entry) {
				return
			}
		}
	}
}

// Open returns the entries that are not done, oldest first. The log may be nil.
func Open[Event any](log *Log[Event]) []*Entry[Event] {
	entries := slices.Collect(Backward(log))
	slices.Reverse(entries)
	return entries
}
