package forwarder

// How a slow destination is kept from filling the buffer.
//
// Behind a router, the outlet of a webhook may have only a part of the events that a relay holds in memory. For example:
//
//  1. Its topic "mail" has a backlog. The scan of all topics admits mail events until the outlet holds 4,000, half the buffer.
//  2. At the next mail event, the topic gets a lane: the scan goes on without it, and it is read apart.
//  3. The lane is read only while the outlet holds at most 2,000 events, and then by no more than would fit. A turn to read that
//     finds no room waits in line, so that the outlet's topics and held keys still take turns.
//  4. Once the lane has caught up, the scan of all topics reads mail again.

import (
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// allowance counts an outlet's unpublished events in the buffer. Its limits are all zero if it has none.
type allowance struct {
	events, bytes       int
	maxEvents, maxBytes int
	// maxDraining limits how many of the outlet's held keys are being read again, since there are only so many places for those.
	maxDraining int
	// waiting has the turns that found no room, the next to go first.
	waiting []turn
}

func (a *allowance) charge(events, bytes int) {
	a.events += events
	a.bytes += bytes
}

// fitsEvent reports whether one more event may be admitted.
func (a *allowance) fitsEvent() bool {
	return a.maxEvents == 0 || a.events < a.maxEvents && a.bytes < a.maxBytes
}

// fitsRead reports whether at most half is in use, so that the result of a narrowed read would fit.
func (a *allowance) fitsRead() bool {
	return a.maxEvents == 0 || a.events <= a.maxEvents/2 && a.bytes <= a.maxBytes/2
}

// narrow lowers the limits of a read that may return events of the outlet.
func (a *allowance) narrow(limits *driver.Limits) {
	if a.maxEvents > 0 {
		limits.Events = min(limits.Events, a.maxEvents/2)
		limits.Bytes = min(limits.Bytes, a.maxBytes/2)
	}
}

// wait lines a turn up, unless one for the same events is in line. A turn that is partly done keeps its place at the front.
func (a *allowance) wait(t turn) {
	isForSameEvents := func(other turn) bool {
		sharesTopic := slices.ContainsFunc(t.topics, func(topic string) bool { return slices.Contains(other.topics, topic) })
		return other.kind == t.kind && (t.kind == keyScan || sharesTopic && other.shards&t.shards != 0)
	}
	switch {
	case slices.ContainsFunc(a.waiting, isForSameEvents):
	case t.isUnderWay:
		a.waiting = slices.Insert(a.waiting, 0, t)
	default:
		a.waiting = append(a.waiting, t)
	}
}

// nextTurn takes the first turn out of the line, if there is one and room for it.
func (a *allowance) nextTurn() (turn, bool) {
	if len(a.waiting) == 0 || !a.fitsRead() {
		return turn{}, false
	}
	t := a.waiting[0]
	a.waiting = a.waiting[1:]
	return t, true
}
