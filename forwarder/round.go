package forwarder

import (
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// round is a list of reads that take turns, so that no backlog keeps the others from being read.
// The next round is planned only when this one is used up.
type round struct {
	turns []turn
}

// turn is a read that is yet to be made. Its floor and limits are worked out when it comes up.
type turn struct {
	kind   turnKind
	shards driver.Shards
	topics []string
	// credit is how much a topic with a weight may still read before the next turn comes up.
	credit int
}

type turnKind int

const (
	// mainScan reads all topics but those that are read apart, in lanes.
	mainScan turnKind = iota
	// laneScan reads the turn's topics.
	laneScan
	// probeScan reads one event of a paused topic, to find out whether the broker takes it.
	probeScan
	// keyScan reads the keys whose holds have come due.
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

// charge takes the cost of a read from its turn's credit. If credit is left and there is more to read, the turn
// comes up again at once.
func (r *round) charge(t turn, page driver.Page) {
	if len(page.Records) > 0 {
		t.credit -= creditPerBatch
	} else {
		t.credit--
	}
	if page.More && t.credit > 0 {
		r.turns = slices.Insert(r.turns, 0, t)
	}
}
