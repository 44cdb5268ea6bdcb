package forwarder

// How holds work.
//
// A hold is a row in the store that hides one key (a topic and an aggregate id) from the ordinary scans of the
// outbox table. Those scans start after a sequence number, the floor, and the hold lets the floor rise past events
// that cannot be sent yet, so that no poll reads them again. A key is held when its oldest event fails, or when it
// has so many events that it crowds other keys out of the buffer, where the relay keeps the events that it has read.
//
// For example, the key "order-7" has the events 10, 14 and 19, and the broker fails 10:
//
//  1. The relay drops all three from its buffer. Before it reads again, it writes a hold that is due in a second.
//  2. The scans go on without the key. Its event 25 is committed, and the floor passes that too.
//  3. The hold comes due, and the store lists it. The key is then draining: it is read on its own, from its oldest
//     event on, a few events at a time, as the earlier ones are published.
//  4. One of those reads reaches the end of the table, so the key has caught up. The relay releases the hold before it
//     scans again, and the ordinary scans find the key's later events.
//
// If the failed event becomes a dead letter, which the relay has given up on, the hold comes due only when
// an operator retries or discards the event, unless the topic has LetPass set to let later events go ahead.
// The hold of a key that was only crowding the buffer is due at once.

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// maxDrainingKeys bounds the draining keys in memory. Any number more can wait in the store.
	maxDrainingKeys = 1000
	// maxListInterval is the longest pause between two listings of the due holds, however long PollInterval is.
	maxListInterval = time.Second
	// While no hold is expected to come due, listings are this many times rarer. They then serve only to find
	// the holds that an operator has made due, or that a shard's former owner wrote.
	idleListFactor = 4
)

// heldKeys tracks each held key through the steps at the top of this file, from the writing of its hold to the release.
type heldKeys struct {
	sizes sizes
	// keepsOrder is whether the transport takes many events of a key in one batch.
	keepsOrder   bool
	listInterval time.Duration

	// unwritten has the holds that the store does not know of yet. The failure is nil for a key that was only crowding.
	unwritten map[driver.Key]*driver.Failure
	draining  map[driver.Key]*drainingKey
	// caughtUp has the keys whose holds are yet to be released.
	caughtUp []driver.HeldKey

	// listAt is when to list the due holds again. The zero time means at once.
	listAt time.Time
	// moreAreDue is whether the last list of due holds reached its limit, so that the store may have more.
	moreAreDue bool
	// expectedUntil is when the holds that this relay has written or listed will all have come due.
	expectedUntil time.Time
	// reads counts the reads of draining keys.
	reads int
}

type drainingKey struct {
	driver.HeldKey
	// floor is the sequence after which the key's next read starts.
	floor int64
	// lastRead is the value of heldKeys.reads at the last read that covered the key, so that the key which
	// has waited longest goes first.
	lastRead int
}

func newHeldKeys(sizes sizes, keepsOrder bool, pollInterval time.Duration) heldKeys {
	return heldKeys{
		sizes: sizes, keepsOrder: keepsOrder, listInterval: min(pollInterval, maxListInterval),
		unwritten: map[driver.Key]*driver.Failure{}, draining: map[driver.Key]*drainingKey{},
	}
}

// holdFailed notes a hold for a key whose oldest event has failed.
func (h *heldKeys) holdFailed(key driver.Key, failure driver.Failure, now time.Time) {
	h.unwritten[key] = &failure
	h.expectHold(now.Add(failure.RetryIn))
	if soon := now.Add(h.listInterval); soon.Before(h.listAt) {
		h.listAt = soon
	}
}

// expectHold keeps listings frequent until a little after a hold is due, since the store counts from when it writes the hold.
func (h *heldKeys) expectHold(dueAt time.Time) {
	if until := dueAt.Add(maxListInterval); until.After(h.expectedUntil) {
		h.expectedUntil = until
	}
}

// holdCrowding notes a hold for a key that had too much of the buffer.
func (h *heldKeys) holdCrowding(key driver.Key) {
	h.unwritten[key] = nil
	h.listNow()
}

// hasUnwrittenHold reports whether a key has been held since the last call to takeWrites. A read that was
// under way when the key was held has skipped the key's events that were then dropped from the buffer. Any
// later events of the key that it returns must be discarded, or they would overtake the dropped ones.
func (h *heldKeys) hasUnwrittenHold(key driver.Key) bool {
	_, found := h.unwritten[key]
	return found
}

func (h *heldKeys) hasWrites() bool { return len(h.unwritten) > 0 || len(h.caughtUp) > 0 }

// takeWrites returns the holds to write and the holds to release, and forgets them. The caller must do both
// before it reads again, or else end the relay's session with the store and start afresh, since a scan
// against outdated holds could skip or reorder events.
func (h *heldKeys) takeWrites() (holds []driver.Hold, releases []driver.HeldKey) {
	releases = slices.DeleteFunc(h.caughtUp, func(held driver.HeldKey) bool { return h.hasUnwrittenHold(held.Key) })
	for key, failure := range h.unwritten {
		holds = append(holds, driver.Hold{Key: key, Failure: failure})
		delete(h.draining, key)
	}
	slices.SortFunc(holds, func(a, b driver.Hold) int { return compareKeys(a.Key, b.Key) })
	clear(h.unwritten)
	h.caughtUp = nil
	return holds, releases
}

// wantsList reports whether to ask the store for the holds that are due.
func (h *heldKeys) wantsList(now time.Time) bool {
	return !now.Before(h.listAt) || h.moreAreDue && len(h.draining) < maxDrainingKeys/2
}

func (h *heldKeys) listNow() { h.listAt = time.Time{} }

// postponeList puts off the next listing of due holds, even if the last list was cut short.
func (h *heldKeys) postponeList(until time.Time) {
	h.listAt = until
	h.moreAreDue = false
}

// startDraining takes in a list of due holds. It passes over the topics that were paused, because the
// broker refused them, while the list was being read.
func (h *heldKeys) startDraining(due []driver.HeldKey, isPaused func(topic string) bool, now time.Time) {
	if len(due) > 0 {
		h.expectHold(now)
	}
	h.listAt = now.Add(h.listInterval)
	if now.After(h.expectedUntil) {
		h.listAt = now.Add(min(idleListFactor*h.listInterval, maxListInterval))
	}
	h.moreAreDue = len(due) >= maxDrainingKeys
	for _, held := range due {
		known := h.draining[held.Key]
		isNewAndFits := known == nil && len(h.draining) < maxDrainingKeys
		// An operator who retries a dead letter changes its key's hold. That event may lie below the key's floor,
		// so the key is read from the start again.
		hasChanged := known != nil && !known.DueAt.Equal(held.DueAt)
		if (isNewAndFits || hasChanged) && !isPaused(held.Topic) {
			h.draining[held.Key] = &drainingKey{HeldKey: held}
		}
	}
}

// stopDraining stops reading the keys that match. Their holds stay due in the store, to be listed again.
func (h *heldKeys) stopDraining(matches func(driver.HeldKey) bool) {
	for key, held := range h.draining {
		if matches(held.HeldKey) {
			delete(h.draining, key)
		}
	}
}

func (h *heldKeys) isDraining(key driver.Key) bool { return h.draining[key] != nil }

func (h *heldKeys) drainingKeys() iter.Seq[driver.Key] { return maps.Keys(h.draining) }

func (h *heldKeys) anyDraining() bool { return len(h.draining) > 0 }

// rewind lowers the floor of every draining key to a sequence. No read may be under way, since its result
// would raise the floors again.
func (h *heldKeys) rewind(to int64) {
	for _, held := range h.draining {
		held.floor = min(held.floor, to)
	}
}

// planScan returns a read of the draining keys that are running low on buffered events, or nil if there are
// no such keys. The caller fills in the read's Limits.
func (h *heldKeys) planScan(isRunningLow func(driver.Key) bool) *driver.KeyScan {
	var wanted []*drainingKey
	for key, held := range h.draining {
		if isRunningLow(key) {
			wanted = append(wanted, held)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	slices.SortFunc(wanted, func(a, b *drainingKey) int {
		return cmp.Or(cmp.Compare(a.lastRead, b.lastRead), a.DueAt.Compare(b.DueAt), compareKeys(a.Key, b.Key))
	})
	scan := &driver.KeyScan{PerKey: h.sizes.perKey}
	if h.keepsOrder {
		scan.PerKey = max(scan.PerKey, h.sizes.batch/len(wanted))
	}
	for _, held := range wanted {
		scan.Keys = append(scan.Keys, held.HeldKey)
		scan.Floors = append(scan.Floors, held.floor)
	}
	return scan
}

// finishScan takes in the result of a read from planScan. It passes the page's records to admit, which
// buffers them, moves the keys' floors on, and notes the keys that have caught up.
func (h *heldKeys) finishScan(scan *driver.KeyScan, page driver.Page, admit func(driver.Record)) {
	h.reads++
	rest := page.Records
	for i, key := range scan.Keys {
		count := 0
		for count < len(rest) && rest[count].Key == key.Key {
			count++
		}
		records := rest[:count]
		rest = rest[count:]
		isCutShort := page.More && len(rest) == 0

		// The key may have failed again, or its topic been paused, during the read.
		if held := h.draining[key.Key]; held != nil && !h.hasUnwrittenHold(key.Key) {
			held.lastRead = h.reads
			for _, record := range records {
				admit(record)
				held.floor = min(record.Sequence, page.Floor)
			}
			switch {
			case count == scan.PerKey || isCutShort:
				// A limit ended the read, so the key may have more events right after its last record.
			case page.Through[i] != driver.EndOfTable:
				// The read stopped short of the table's end, and found all of the key's events up to there.
				held.floor = page.Through[i]
			default:
				// Whatever commits from now on is above every floor, so the ordinary scans will find it.
				h.caughtUp = append(h.caughtUp, key)
				delete(h.draining, key.Key)
			}
		}
		if isCutShort {
			return // The read did not get to the remaining keys.
		}
	}
}

func compareKeys(a, b driver.Key) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.AggregateID, b.AggregateID))
}
