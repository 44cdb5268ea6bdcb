package ormadapter

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/outbox/outbox"
)

// A model outlasts a rollback, and a retry may or may not record its events again. This
// file tells a repeat from a new event. In doubt both are sent.

// likeness is what an event shares with its repeats.
type likeness struct {
	eventType, aggregateID string
	// content is a digest of the rest of the event, or zero for events that need only have the same type.
	content [sha256.Size]byte
}

// byType is for events from hooks, which run on every try and may well record other content each time.
func byType(event outbox.Event) likeness {
	return likeness{eventType: event.Type, aggregateID: event.AggregateID}
}

func byContent(event outbox.Event) likeness {
	like, digest := byType(event), sha256.New()
	// Writing to a hash cannot fail, and fmt sorts a map's keys.
	_, _ = fmt.Fprintf(digest, "%q %d %q %s", event.Destination(), event.SchemaVersion, event.Headers, event.Payload)
	digest.Sum(like.content[:0])
	return like
}

// recordedEvents is the events that one model owes, indexed so that finding a repeat does not take longer as they grow.
type recordedEvents struct {
	owed  []owed
	alike map[likeness]*candidates
}

// candidates is the indexes of the owed events that have one likeness, oldest first.
type candidates struct {
	indexes []int
	// No event of this write can be merged into the first few.
	write  uint64
	passed int
}

// add keeps an event that repeats none. One in doubt must stay as it is, so nothing is merged into it.
func (r *recordedEvents) add(o owed) {
	r.owed = append(r.owed, o)
	if o.inDoubt {
		return
	}
	r.index(o.like, len(r.owed)-1)
	if o.entry.FromHook {
		r.index(byType(o.event), len(r.owed)-1)
	}
}

func (r *recordedEvents) index(like likeness, i int) {
	if r.alike[like] == nil {
		r.alike[like] = &candidates{}
	}
	r.alike[like].indexes = append(r.alike[like].indexes, i)
}

// merge folds an event into the oldest one that an earlier, failed write left behind, and that it repeats.
func (r *recordedEvents) merge(repeat owed) bool {
	e := repeat.entry
	i := r.oldest(repeat.like, e.Write)
	if e.FromHook {
		i = min(i, r.oldest(byType(repeat.event), e.Write))
	}
	if i == len(r.owed) {
		return false
	}
	old := &r.owed[i]
	if old.like != repeat.like {
		r.index(repeat.like, i)
	}
	old.event, old.like, old.repeatedBy, old.entry.Build, e.Done = repeat.event, repeat.like, e.Write, e.Build, true
	return true
}

// oldest returns the index of the first event with a likeness that a write has neither recorded nor repeated, or len(r.owed).
func (r *recordedEvents) oldest(like likeness, write uint64) int {
	c := r.alike[like]
	if c == nil {
		return len(r.owed)
	}
	if c.write != write {
		c.write, c.passed = write, 0
	}
	for ; c.passed < len(c.indexes); c.passed++ {
		// A hook's repeat may have changed the event's content since it was indexed.
		if o := &r.owed[c.indexes[c.passed]]; o.repeatedBy != write && (o.like == like || byType(o.event) == like) {
			return c.indexes[c.passed]
		}
	}
	return len(r.owed)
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

// earlyEntries is the entries that this transaction has enqueued early and that have yet to be repeated, oldest first.
type earlyEntries map[likeness][]*entry

func (early earlyEntries) add(e *entry) {
	like := byContent(*e.Last)
	early[like] = append(early[like], e)
}

// merge drops an event whose exact copy was enqueued early.
func (early earlyEntries) merge(repeat owed) bool {
	copies := early[repeat.like]
	if len(copies) == 0 {
		return false
	}
	copies[0].Early, repeat.entry.Done = false, true
	if early[repeat.like] = copies[1:]; len(copies) == 1 {
		delete(early, repeat.like)
	}
	return true
}

// rememberUnsent builds the events of a failed write, for markEarly. A row without its
// key is a model's first write, which is never early.
func (w *write) rememberUnsent() {
	ctx := w.db.Statement.Context
	for _, r := range w.rows() {
		for _, e := range r.newEntries() {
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
		for _, e := range r.newEntries() {
			if e.Write == w.number && !e.FromHook && !written[r.log()] {
				e.Write = 0
			}
		}
	}
}
