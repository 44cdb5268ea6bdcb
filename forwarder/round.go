package forwarder

import (
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// round is a list of reads of the outbox table that take turns, so that one read's backlog does not keep
// the other reads waiting. The next round is planned only when this one is used up.
type round struct {
	turns []turn
}

// turn is a read that is yet to be made. The sequence number at which it starts, and its limits, are worked
// out when it comes up.
type turn struct {
	kind   turnKind
	shards driver.Shards
	topics []string
	// credit is how much more this turn may read before the next turn comes up; see creditPerBatch. Only
	// the turn of a topic with a weight ([TopicConfig.Weight]) has any.
	credit int
	// isUnderWay is set once the turn has made a read.
	isUnderWay bool
}

type turnKind int

const (
	// mainScan reads all topics but those that have a lane, a scan of their own.
	mainScan turnKind = iota
	// laneScan reads the turn's topics.
	laneScan
	// probeScan reads one event of a topic that the broker has refused, to find out whether the broker
	// takes the topic's events again.
	probeScan
	// keyScan reads the keys (pairs of topic and aggregate id) that were hidden from the other scans, as
	// after a failure, and are due to be read again.
	keyScan
)

// creditPerBatch is the credit that each unit of weight gives, and that a read which finds events costs.
// A read that only steps over other topics' events costs 1, so that a sparse topic still gets its share.
const creditPerBatch = 16

func (r *round) add(t turn) { r.turns = append(r.turns, t) }

// next removes the first turn and returns it, or returns false if the round is over.
func (r *round) next() (turn, bool) {
	if len(r.turns) == 0 {
		return turn{}, false
	}
	t := r.turns[0]
	r.turns = r.turns[1:]
	return t, true
}

func (r *round) hasTurnUnderWay() bool { return len(r.turns) > 0 && r.turns[0].isUnderWay }

// charge takes the cost of a read from its turn's credit. If credit is left and there is more to read, the turn
// comes up again at once.
func (r *round) charge(t turn, page driver.Page) {
	if len(page.Records) > 0 {
		t.credit -= creditPerBatch
	} else {
		t.credit--
	}
	if page.More && t.credit > 0 {
		t.isUnderWay = true
		r.turns = slices.Insert(r.turns, 0, t)
	}
}
