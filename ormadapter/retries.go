package ormadapter

import (
	"bytes"
	"maps"
	"slices"

	"github.com/outbox/outbox"
)

// A model outlasts a rollback, and a retry may or may not record its events again. This
// file tells a repeat from a new event. In doubt both are sent.

// merge folds an event into one that an earlier, failed write left behind, if it repeats that.
// Hooks run on every try, so theirs need only have the same type.
func merge(earlier []owed, e *entry, event outbox.Event) bool {
	for i := range earlier {
		old := &earlier[i]
		if old.inDoubt || old.repeatedBy == e.Write || old.event.Type != event.Type || old.event.AggregateID != event.AggregateID {
			continue
		}
		if old.entry.FromHook && e.FromHook || sameContent(old.event, event) {
			old.event, old.repeatedBy, old.entry.Build, e.Done = event, e.Write, e.Build, true
			return true
		}
	}
	return false
}

func sameContent(a, b outbox.Event) bool {
	return a.Destination() == b.Destination() && a.SchemaVersion == b.SchemaVersion && bytes.Equal(a.Payload, b.Payload) && maps.Equal(a.Headers, b.Headers)
}

// markEarly handles a retry of several writes to one model. Its first write meets the
// events of all of them. The later ones cannot wait, since their steps may not run again,
// so they go as their own writes built them.
func markEarly(recorded []owed) {
	repeated := slices.IndexFunc(recorded, func(o owed) bool { return o.repeatedBy != o.entry.Write })
	if repeated < 0 {
		return
	}
	for i := range recorded {
		o := &recorded[i]
		if o.repeatedBy == o.entry.Write && o.entry.Write > recorded[repeated].entry.Write && o.entry.Last != nil {
			o.event, o.entry.Early = *o.entry.Last, true
		}
	}
}

// mergeIntoEarly drops an event whose exact copy this transaction has already enqueued early.
func mergeIntoEarly(early []*entry, e *entry, event outbox.Event) bool {
	for _, old := range early {
		if old.Early && old.Last.Type == event.Type && old.Last.AggregateID == event.AggregateID && sameContent(*old.Last, event) {
			old.Early, e.Done = false, true
			return true
		}
	}
	return false
}

// rememberUnsent builds the events of a failed write, for markEarly. A row without its
// key is a model's first write, which is never early.
func (w *write) rememberUnsent() {
	ctx := w.db.Statement.Context
	for _, r := range w.rows() {
		for _, e := range r.entries() {
			if e.Last != nil || r.primaryKey(ctx) == "" {
				continue
			}
			if event, err := r.build(ctx, e); err == nil {
				e.Last = &event
			}
		}
	}
}

// unstampSkipped forgets that a write saw the associations that it had no need to write.
// They did not fail, so what they record next is no repeat.
func (w *write) unstampSkipped() {
	written := map[*eventLog]bool{}
	for _, r := range w.root.written {
		written[r.log()] = true
	}
	for _, r := range w.rows() {
		for _, e := range r.entries() {
			if e.Write == w.number && !e.FromHook && !written[r.log()] {
				e.Write = 0
			}
		}
	}
}
