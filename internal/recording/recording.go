// Package recording holds the events that a model has recorded through outbox.Recorder, and
// tracks each until it is known to be committed. The recorder adds to a model's [Log], and
// the GORM plugin reads the log whenever the model is written.
//
// A "write" is one Create, Update or Delete statement, and writes are numbered in rising order.
// A "repeat" is an event that the retry of a failed write records for the second time.
//
// An [Entry] outlives its write, because the plugin is not told whether the caller's
// transaction commits:
//
//	order.Record(...)   adds an entry, which has only Build
//	tx.Save(order)      enqueues the event, and sets FirstWrite, ID, Receipt and LastBuilt
//	(tx ends)           changes nothing
//	db.Save(order)      asks the database what became of Receipt, and then either
//	                    sets Settled, after a commit, or enqueues the event again
//
// The package has functions where methods would do, because the methods of a Log would show
// up on every model that embeds a recorder.
package recording

import (
	"iter"
	"reflect"
	"slices"

	"github.com/google/uuid"
)

// Log is a model's recorded events. It is a linked list, because a slice would keep the model
// from being compared with ==. A copy of a Log shares the entries so far, and no later ones.
//
// Event is always outbox.Event, which cannot be named here because package outbox imports this one.
type Log[Event any] struct{ newest *Entry[Event] }

// Entry is one recorded event, and its progress towards being committed.
type Entry[Event any] struct {
	// Build makes the event, given a pointer to the model that was written. It may be called again each
	// time the write is retried.
	Build func(model any) (Event, error)
	// FirstWrite is the number of the first write that saw the entry, or zero if there has been none.
	FirstWrite uint64
	// FromHook is true if a GORM hook recorded the entry during that first write.
	FromHook bool
	// ID is the event's id, which stays the same however often the event is enqueued.
	ID uuid.UUID
	// Receipt identifies the transaction or savepoint that last enqueued the event, and which may
	// have rolled back since. It is empty if the event has never been enqueued.
	Receipt string
	// LastBuilt is the event as a write last built it, or nil. It is enqueued, in place of a fresh result
	// of Build, when the model's present state may not be the state that the event describes.
	LastBuilt *Event
	// AwaitsRepeat is true if a retried transaction has enqueued this event, left over from the failed try, before
	// the caller's code has recorded it again. When the code does record that repeat, the repeat is dropped.
	AwaitsRepeat bool
	// SearchPast is true if this entry or an older one awaited a repeat when this entry was enqueued. The
	// GORM plugin searches the log from its newest entry, and normally stops at the first whose transaction
	// is still open. SearchPast tells it to go on to the older entries, to find those that await repeats.
	SearchPast bool
	// Settled is true once the entry needs no more work: its event is known to be committed, or
	// has been dropped, as a repeat is.
	Settled bool

	older *Entry[Event]
}

// recordingLog is promoted to every model that embeds a Log, and being unexported it adds nothing to the model's API.
func (l *Log[Event]) recordingLog() *Log[Event] { return l } //nolint:unused // Of calls it, through an interface.

// Of returns the log that a model embeds, given a pointer to the model. For any other value it returns nil.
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

// Add records an event, which build will make once the model has been written.
func Add[Event any](log *Log[Event], build func(model any) (Event, error)) {
	log.newest = &Entry[Event]{Build: build, older: log.newest}
}

// NewestFirst yields the entries that are not settled. It unlinks the settled entries that it
// passes, so that a long-lived model does not keep them in memory. A nil log has no entries.
func NewestFirst[Event any](log *Log[Event]) iter.Seq[*Entry[Event]] {
	return func(yield func(*Entry[Event]) bool) {
		if log == nil {
			return
		}
		for link := &log.newest; *link != nil; {
			entry := *link
			if entry.Settled {
				*link = entry.older
				continue
			}
			if !yield(entry) {
				return
			}
			link = &entry.older
		}
	}
}

// OldestFirst returns the entries that are not settled, in the order of recording. A nil log has no entries.
func OldestFirst[Event any](log *Log[Event]) []*Entry[Event] {
	entries := slices.Collect(NewestFirst(log))
	slices.Reverse(entries)
	return entries
}
