package ormadapter

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/outbox/outbox"
)

// A rollback does not take recorded events off a model, and a retry may or may not record them
// again. This file tells such a repeat from a new event, so that each is sent once. Where it
// cannot tell, as when the payloads differ, both are sent.
//
// Every write (one Create, Update or Delete) has a number, and each entry (a recorded event) is tagged with
// the first write that saw it. An event is due while it has yet to be enqueued, and again if it is rolled
// back. An entry counts as a repeat if its event equals a due event of an earlier write:
//
//	try 1   order.Pay();  tx.Save(order)   write 1 enqueues "paid"
//	        rollback
//	try 2   order.Pay();  tx.Save(order)   write 2 finds "paid" twice, and enqueues it once
//
// Equal events that one write sees first are never repeats of each other, and a write can count only one of its
// events as the repeat of a given earlier event. So an order that records two equal charges on each try sends two.
//
// It is harder when a transaction writes the model more than once:
//
//	try 1   order.Pay();  tx.Save(order)   write 1 enqueues "paid"
//	        order.Ship(); tx.Save(order)   write 2 enqueues "shipped"
//	        rollback
//	try 2   order.Pay();  tx.Save(order)   write 3 enqueues "paid" once, and also "shipped"
//	        order.Ship(); tx.Save(order)   write 4 drops the new "shipped"
//
// Write 3 cannot leave "shipped" for later, since it does not know that Ship will be called again. Nor can
// it build the event afresh, since the order is only paid at that moment. It enqueues "shipped" as write 2
// built it, and marks the entry AwaitsRepeat, so that write 4 recognises the new "shipped" as a repeat.
//
// Two cases are misjudged, because a write's number does not say which try the write belongs to. If write 3
// repeats nothing, it is not seen as a retry, and "shipped" is sent twice. And if writes 1 and 2 recorded
// equal events, the second is taken for a repeat, so only one is sent unless the retry records both again.

// fingerprint is what an event has in common with its repeats. It leaves out the id, which is new each time.
type fingerprint struct {
	eventType, aggregateID string
	// content is a digest of the topic, schema version, headers, payload and schedule's name. It is zero in a
	// typeFingerprint. The schedule's time is left out, since a retry may compute it afresh.
	content [sha256.Size]byte
}

func fingerprintOf(event outbox.Event) fingerprint {
	digest := sha256.New()
	// Writing to a hash cannot fail, and fmt sorts a map's keys.
	_, _ = fmt.Fprintf(digest, "%q %d %q %q %s",
		event.Destination(), event.SchemaVersion, event.Headers, event.Schedule.Name, event.Payload)
	result := typeFingerprint(event)
	copy(result.content[:], digest.Sum(nil))
	return result
}

// typeFingerprint ignores an event's content. It is for events that hooks record: a hook runs
// on every try, so its event is a repeat even if the payload has changed.
func typeFingerprint(event outbox.Event) fingerprint {
	return fingerprint{eventType: event.Type, aggregateID: event.AggregateID}
}

// deduplicator takes one model's recorded events, oldest first, and drops the repeats among them.
// It indexes the events, so that finding a repeat takes no longer when the model has many.
type deduplicator struct {
	// kept is the due events that are not repeats, oldest first.
	kept []dueEvent
	// byFingerprint finds the events in kept that a new event may repeat.
	byFingerprint map[fingerprint]*candidates
	// awaiting is the entries that this transaction has already enqueued and that await their repeats, oldest first.
	awaiting map[fingerprint][]*entry
}

// candidates is the kept events that have one fingerprint.
type candidates struct {
	// indexes is their positions in deduplicator.kept, in the order in which they were indexed.
	indexes []int
	// cursor is where in indexes the next search resumes for the write with the number cursorWrite. That
	// write's searches have ruled out the events before the cursor already.
	cursor      int
	cursorWrite uint64
}

func newDeduplicator() *deduplicator {
	return &deduplicator{byFingerprint: map[fingerprint]*candidates{}, awaiting: map[fingerprint][]*entry{}}
}

// keep adds an event that is not a repeat.
func (d *deduplicator) keep(due dueEvent) {
	position := len(d.kept)
	d.kept = append(d.kept, due)
	if due.inDoubt {
		return // The event may have committed, in which case an equal event is a new one and must not be dropped.
	}
	d.index(due.fingerprint, position)
	if due.entry.FromHook {
		d.index(typeFingerprint(due.event), position)
	}
}

func (d *deduplicator) index(key fingerprint, position int) {
	if d.byFingerprint[key] == nil {
		d.byFingerprint[key] = &candidates{}
	}
	d.byFingerprint[key].indexes = append(d.byFingerprint[key].indexes, position)
}

// await adds an entry that is marked AwaitsRepeat, so that its repeat is dropped.
func (d *deduplicator) await(e *entry) {
	key := fingerprintOf(*e.LastBuilt)
	d.awaiting[key] = append(d.awaiting[key], e)
}

// dropIfRepeat reports whether an event repeats an older event, and if so marks the repeat's entry as
// settled, so that it is never enqueued.
func (d *deduplicator) dropIfRepeat(due dueEvent) bool {
	if !d.matchAwaiting(due) && !d.mergeIntoKept(due) {
		return false
	}
	due.entry.Settled = true
	return true
}

// matchAwaiting reports whether an entry was waiting for exactly this event, and ends the wait of the oldest such entry.
func (d *deduplicator) matchAwaiting(repeat dueEvent) bool {
	waiting := d.awaiting[repeat.fingerprint]
	if len(waiting) == 0 {
		return false
	}
	waiting[0].AwaitsRepeat = false
	if len(waiting) == 1 {
		delete(d.awaiting, repeat.fingerprint)
	} else {
		d.awaiting[repeat.fingerprint] = waiting[1:]
	}
	return true
}

// mergeIntoKept reports whether an event repeats a kept event. The oldest such event keeps its
// id and its place in the order, and takes the repeat's content, which is the more recent.
func (d *deduplicator) mergeIntoKept(repeat dueEvent) bool {
	write := repeat.entry.FirstWrite
	position := d.oldestCandidate(repeat.fingerprint, write)
	if repeat.entry.FromHook {
		position = min(position, d.oldestCandidate(typeFingerprint(repeat.event), write))
	}
	if position == len(d.kept) {
		return false
	}
	original := &d.kept[position]
	if original.fingerprint != repeat.fingerprint {
		d.index(repeat.fingerprint, position)
	}
	original.event = repeat.event
	original.fingerprint = repeat.fingerprint
	original.lastRecordedBy = write
	original.entry.Build = repeat.entry.Build
	return true
}

// oldestCandidate returns the position of the first kept event that has a fingerprint, and that the
// given write has neither recorded nor repeated already. It returns len(d.kept) if there is none.
func (d *deduplicator) oldestCandidate(key fingerprint, write uint64) int {
	c := d.byFingerprint[key]
	if c == nil {
		return len(d.kept)
	}
	if c.cursorWrite != write {
		c.cursorWrite = write
		c.cursor = 0
	}
	for ; c.cursor < len(c.indexes); c.cursor++ {
		position := c.indexes[c.cursor]
		kept := &d.kept[position]
		// Merging a hook's repeat may have changed the event's content since it was indexed.
		stillMatches := kept.fingerprint == key || typeFingerprint(kept.event) == key
		if stillMatches && kept.lastRecordedBy != write {
			return position
		}
	}
	return len(d.kept)
}

// finish returns the events to enqueue, and notes on their entries what the model's next write needs to find repeats.
func (d *deduplicator) finish() []dueEvent {
	d.anticipateRepeats()
	anyAwaits := len(d.awaiting) > 0
	for _, due := range d.kept {
		anyAwaits = anyAwaits || due.entry.AwaitsRepeat
		due.entry.SearchPast = anyAwaits
	}
	return d.kept
}

// anticipateRepeats handles the first write in the retry of a transaction that had several writes, which is write 3 in
// the example at the top of this file. A repeated event shows that a retry is under way and how far it has got. The
// events of the failed try's later writes are sent as those writes built them, and marked as awaiting their repeats.
func (d *deduplicator) anticipateRepeats() {
	wasRepeated := func(due dueEvent) bool { return due.lastRecordedBy != due.entry.FirstWrite }
	firstRepeated := slices.IndexFunc(d.kept, wasRepeated)
	if firstRepeated < 0 {
		return
	}
	retriedWrite := d.kept[firstRepeated].entry.FirstWrite
	for i, due := range d.kept {
		if !wasRepeated(due) && due.entry.FirstWrite > retriedWrite && due.entry.LastBuilt != nil {
			d.kept[i].event = *due.entry.LastBuilt
			due.entry.AwaitsRepeat = true
		}
	}
}

// recordedBy says who recorded an entry: the caller before a write began, or one of the write's hooks.
type recordedBy int

const (
	byCaller recordedBy = iota
	byHook
)

// tagNewEntries gives this write's number to its models' entries that no write has seen yet.
// It runs before the hooks and again after them, and so can tell who recorded each entry.
func (w *write) tagNewEntries(who recordedBy) {
	for _, r := range w.models() {
		for _, e := range r.newEntries() {
			if e.FirstWrite == 0 {
				e.FirstWrite = w.number
				e.FromHook = who == byHook
			}
		}
	}
}

// untagSkippedAssociations takes this write's number off the entries of associations that needed no saving. Those
// models were not written, so there is nothing to retry: an equal event that they record next is new, and not a repeat.
func (w *write) untagSkippedAssociations() {
	written := map[*eventLog]bool{}
	for _, r := range w.root.written {
		written[r.log()] = true
	}
	for _, r := range w.models() {
		for _, e := range r.newEntries() {
			if e.FirstWrite == w.number && !e.FromHook && !written[r.log()] {
				e.FirstWrite = 0
			}
		}
	}
}

// buildForRetry builds the events of a write that has failed, while the model is still in the state that
// they describe, in case anticipateRepeats needs them. It skips a model without a primary key: the failed
// write was that model's first, and only the events of later writes are enqueued ahead of their repeats.
func (w *write) buildForRetry() {
	ctx := w.db.Statement.Context
	for _, r := range w.models() {
		for _, e := range r.newEntries() {
			if e.LastBuilt != nil || r.primaryKey(ctx) == "" {
				continue
			}
			// If the event cannot be built, the retry reports that when it builds the event itself.
			if event, err := r.buildEvent(ctx, e); err == nil {
				e.LastBuilt = &event
			}
		}
	}
}
