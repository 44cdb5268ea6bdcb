package history

import (
	"slices"

	"github.com/google/uuid"
)

// Options say what a history's circumstances excuse.
type Options struct {
	// AllowDuplicates is for a history with faults. They are counted either way.
	AllowDuplicates bool
}

const (
	examplesPerKind = 3
	never           = -1
)

// event holds positions in the history.
type event struct {
	enqueued, delivered, discarded int
	corrupt                        bool
}

// settled is when the event stopped holding its key.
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
	// outcomes and witnesses hold each transaction's last outcome, and a delivery of one of its events.
	outcomes, witnesses map[int64]int
}

// Check judges a history that is complete: everything that will be delivered has been.
//
// A transaction whose commit is unknown may have gone either way, but as a whole.
func Check(records []Record, options Options) Verdict {
	c := checker{records: records, events: map[uuid.UUID]*event{}, outcomes: map[int64]int{}, witnesses: map[int64]int{}}
	for i, r := range records {
		switch r.Kind {
		case Enqueued:
			c.events[r.ID] = &event{enqueued: i, delivered: never, discarded: never}
		case Delivered:
			c.deliver(i, options)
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
		if e := c.events[r.ID]; r.Kind == Enqueued && c.judgeFate(e) && c.followsInOrder(latest[r.Key], e) {
			latest[r.Key] = e
		}
	}
	return c.Verdict
}

func (c *checker) deliver(at int, options Options) {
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
	c.witnesses[sent.Tx] = at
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

// judgeFate reports whether the event takes part in its key's order.
func (c *checker) judgeFate(e *event) bool {
	tx, outcome := c.records[e.enqueued].Tx, CommitUnknown
	proof, ended := c.outcomes[tx]
	if ended {
		outcome = c.records[proof].Kind
	}
	if witness, seen := c.witnesses[tx]; outcome == CommitUnknown && seen {
		outcome, proof = Committed, witness
	}
	switch {
	case outcome == Committed:
		if c.Committed++; e.settled() != never {
			return true
		}
		c.report(&c.Lost, "lost: it was committed and never delivered", e.enqueued, proof)
	case e.delivered != never:
		c.report(&c.Phantom, "phantom: it was rolled back", e.enqueued, proof, e.delivered)
	}
	return false
}

// followsInOrder compares an event with the earlier one of its key that was settled last.
func (c *checker) followsInOrder(earlier, e *event) bool {
	switch {
	case earlier == nil:
	case e.settled() < earlier.settled():
		c.report(&c.Reordered, "reordered: it overtook an earlier event", earlier.enqueued, e.enqueued, e.settled(), earlier.settled())
		return false
	case min(e.delivered, earlier.delivered) != never && !e.corrupt && !earlier.corrupt && c.records[e.delivered].Sequence <= c.records[earlier.delivered].Sequence:
		c.corrupt(e, "its sequence does not rise", earlier.delivered, e.delivered)
	}
	return true
}

func (c *checker) corrupt(e *event, how string, positions ...int) {
	e.corrupt = true
	c.report(&c.Corrupt, "corrupt: "+how, positions...)
}

// report takes the key from the first position.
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
