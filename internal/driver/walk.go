package driver

import "time"

// How events are paged through.
//
// History has no index on topics or types, since each would cost every published event. A search for a rare type could therefore
// read all of it. So rows are walked in steps, in the order of an index. A step looks at about Span rows, returns those that
// match, and says how far it got. The caller decides how long to go on.

// Position is a row's place in the order of a walk. The zero Position is the start.
type Position struct {
	// At is when the row was published, discarded, made a dead letter, or queued; or when it is due.
	At time.Time
	// Number tells apart the rows of one time. Rows that wait are in the order of their numbers alone.
	Number int64
}

// IsStart reports whether nothing has been walked yet.
func (p Position) IsStart() bool { return p.At.IsZero() && p.Number == 0 }

// Step says which rows to walk through. Scheduled events are walked earliest first, and all others latest first.
type Step struct {
	// Selection narrows the rows. Its Since and Until bound [Position.At] here. With ids or an aggregate
	// id, which are indexed, a step may look at all rows that have those.
	Selection
	// Status picks the set of rows. Without one, that is all of history, or all of a consumer's parked messages.
	Status EventStatus
	// After is where the last step ended.
	After Position
	// Limit is the most rows to return, and Span about how many to look at.
	Limit, Span int
}

// IsIndexed reports whether an index narrows the rows enough to need no span.
func (s Step) IsIndexed() bool {
	return len(s.IDs) > 0 || s.AggregateID != "" && s.Status != Scheduled && s.Consumer == ""
}

// Stretch is the result of a step.
type Stretch struct {
	// Events are in the walk's order, without payloads. Positions has the place of each.
	Events    []StoredEvent
	Positions []Position
	// End is where the next step goes on, unless IsLast is set.
	End    Position
	IsLast bool
}

// Finish sets where a stretch ends. edge is the last position that the step's span covered, or nil if that covered all rows.
func (s *Stretch) Finish(step Step, edge *Position) {
	switch {
	case len(s.Positions) == step.Limit:
		s.End = s.Positions[step.Limit-1]
	case edge != nil:
		s.End = *edge
	default:
		s.IsLast = true
	}
}
