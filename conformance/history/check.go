package history

import (
	"slices"

	"github.com/google/uuid"
)

// The checker makes two passes. The first notes where in the history each event was enqueued, first delivered and
// discarded, and compares each delivery with its enqueue. The second takes the events in the order of enqueue,
// decides whether each was committed, and compares it with the previous event of its key. For one key,
//
//	enqueued A, enqueued B, enqueued C, committed, delivered B, delivered A, delivered B
//
// gives B as reordered, since it first arrived before A, and C as lost. The second B is a duplicate. Only
// first deliveries count for order, so A, B, A, B is in order. An event is settled by its first delivery or its discard.

// Options say what [Check] tolerates in a history.
type Options struct {
	// AllowDuplicates is for a history with faults, in which a duplicate is no violation. Duplicates are counted either way.
	AllowDuplicates bool
}

const (
	examplesPerKind = 3
	// never is the position of something that has not happened.
	never = -1
)

// event holds the positions in the history of an event's enqueue, first delivery and discard.
type event struct {
	enqueued, delivered, discarded int
	corrupt                        bool
}

// settled returns the position from which the key's next event may be delivered, or never.
func (e *event) settled() int {
	if e.delivered == never || e.discarded != never && e.discarded < e.delivered {
		return e.discarded
	}
	return e.delivered
}

type checker struct {
	Verdict
	records []Record
	events  map[uuid.UUID]*event
	// outcomes has, for each transaction, the position of the last record that says how it ended.
	outcomes map[int64]int
	// deliveries has, for each transaction, the position of a delivery of one of its events, which shows that it committed.
	deliveries map[int64]int
}

// Check judges a history that is complete: everything that will be delivered has been.
//
// A transaction whose commit is unknown may have committed or rolled back. If any of its
// events was delivered, it counts as committed, and all its other events must arrive too.
func Check(records []Record, options Options) Verdict {
	c := checker{records: records, events: map[uuid.UUID]*event{}, outcomes: map[int64]int{}, deliveries: map[int64]int{}}
	for i, r := range records {
		switch r.Kind {
		case Enqueued:
			c.events[r.ID] = &event{enqueued: i, delivered: never, discarded: never}
		case Delivered:
			c.checkDelivery(i, options)
		case Discarded:
			if e := c.events[r.ID]; e != nil {
				e.discarded = i
			}
		default:
			c.outcomes[r.Tx] = i
		}
	}
	latest := map[Key]*event{}
	for _, r := range records {
		if r.Kind != Enqueued {
			continue
		}
		e := c.events[r.ID]
		if c.checkOutcome(e) && c.checkOrder(latest[r.Key], e) {
			latest[r.Key] = e
		}
	}
	return c.Verdict
}

// checkDelivery notes the delivery at a position, and reports it if it is unknown, repeated or altered.
func (c *checker) checkDelivery(at int, options Options) {
	got := c.records[at]
	e := c.events[got.ID]
	if e == nil {
		e = &event{enqueued: never, delivered: never}
		c.events[got.ID] = e
		c.report(&c.Phantom, "phantom: it was never enqueued", at)
	}
	switch {
	case e.delivered == never:
		e.delivered = at
		c.Delivered++
	case options.AllowDuplicates:
		c.Duplicates++
	default:
		c.report(&c.Duplicates, "duplicate without a fault", e.delivered, at)
	}
	if e.enqueued == never || e.corrupt {
		return
	}
	sent := c.records[e.enqueued]
	c.deliveries[sent.Tx] = at
	switch {
	case got.Key != sent.Key:
		c.corrupt(e, "it came with the key "+got.Key.String(), e.enqueued, at)
	case got.Body != sent.Body:
		c.corrupt(e, "its body changed", e.enqueued, at)
	case got.Headers != sent.Headers:
		c.corrupt(e, "its headers changed", e.enqueued, at)
	case got.Sequence != c.records[e.delivered].Sequence:
		c.corrupt(e, "its copies have different sequences", e.delivered, at)
	}
}

// checkOutcome reports an event that was committed and not settled, or delivered and not committed.
// It returns true if the event was committed and settled, and so takes part in its key's order.
func (c *checker) checkOutcome(e *event) bool {
	tx := c.records[e.enqueued].Tx
	outcome := CommitUnknown
	proof, ended := c.outcomes[tx]
	if ended {
		outcome = c.records[proof].Kind
	}
	if delivery, seen := c.deliveries[tx]; outcome == CommitUnknown && seen {
		outcome, proof = Committed, delivery
	}
	switch {
	case outcome == Committed:
		c.Committed++
		if e.settled() != never {
			return true
		}
		c.report(&c.Lost, "lost: it was committed and never delivered", e.enqueued, proof)
	case e.delivered != never:
		c.report(&c.Phantom, "phantom: it was rolled back", e.enqueued, proof, e.delivered)
	}
	return false
}

// checkOrder compares e with earlier. Of the events enqueued before e on the same key, earlier is the one
// that was settled last, or nil if there is none. checkOrder returns false if e was settled before earlier.
func (c *checker) checkOrder(earlier, e *event) bool {
	if earlier == nil {
		return true
	}
	bothArrivedIntact := e.delivered != never && earlier.delivered != never && !e.corrupt && !earlier.corrupt
	switch {
	case e.settled() < earlier.settled():
		c.report(&c.Reordered, "reordered: it overtook an earlier event",
			earlier.enqueued, e.enqueued, e.settled(), earlier.settled())
		return false
	case bothArrivedIntact && c.records[e.delivered].Sequence <= c.records[earlier.delivered].Sequence:
		c.corrupt(e, "its sequence does not rise", earlier.delivered, e.delivered)
	}
	return true
}

func (c *checker) corrupt(e *event, how string, positions ...int) {
	e.corrupt = true
	c.report(&c.Corrupt, "corrupt: "+how, positions...)
}

// report adds one to a count of the verdict. Until that count passes examplesPerKind, it also adds a
// violation, which quotes the records at the given positions and names the key of the record at positions[0].
func (c *checker) report(count *int, problem string, positions ...int) {
	if *count++; *count > examplesPerKind {
		return
	}
	violation := Violation{Problem: problem, Key: c.records[positions[0]].Key}
	for _, position := range slices.Sorted(slices.Values(positions)) {
		violation.Records = append(violation.Records, c.records[position])
	}
	c.Violations = append(c.Violations, violation)
}
