package compare

import (
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/conformance/history"
)

// Figures are worked out from a history afterwards, so measuring takes nothing from a run.

const notYet = time.Duration(math.MaxInt64)

// trip is when a committed event was due, and when it was first delivered.
type trip struct{ due, delivered time.Duration }

func tripsOf(records []history.Record) (trips []trip) {
	delivered, committed := map[uuid.UUID]time.Duration{}, map[int64]bool{}
	for _, r := range slices.Backward(records) {
		switch r.Kind {
		case history.Delivered:
			delivered[r.ID] = r.At
		case history.Committed:
			committed[r.Tx] = true
		default:
		}
	}
	for _, r := range records {
		if r.Kind == history.Enqueued && committed[r.Tx] {
			at, arrived := delivered[r.ID]
			if !arrived {
				at = notYet
			}
			trips = append(trips, trip{r.At, at})
		}
	}
	return trips
}

var percentiles = []float64{0, 25, 50, 65, 75, 85, 90, 93, 95, 97, 98, 99, 99.5, 99.7, 99.9}

// latencyOf takes the nearest rank, so each figure is one that was seen.
func latencyOf(trips []trip) (latency Latency[float64], distribution []Point) {
	var sorted []float64
	for _, t := range trips {
		sorted = append(sorted, float64(t.delivered-t.due)/float64(time.Millisecond))
	}
	if slices.Sort(sorted); len(sorted) == 0 {
		return latency, nil
	}
	at := func(percentile float64) float64 {
		return sorted[max(0, int(math.Ceil(percentile*float64(len(sorted))/100))-1)]
	}
	for _, percentile := range percentiles {
		distribution = append(distribution, Point{percentile, at(percentile)})
	}
	return Latency[float64]{at(50), at(95), at(99), at(100)}, distribution
}

// consumeRate leaves out the time that the consumer took to join.
func consumeRate(trips []trip) float64 {
	first, last := notYet, time.Duration(0)
	for _, t := range trips {
		first, last = min(first, t.delivered), max(last, t.delivered)
	}
	return float64(len(trips)-1) / max(last-first, time.Microsecond).Seconds()
}

// clearedAt counts the delivered events that were due by some time, and says when the last of them was.
func clearedAt(trips []trip, dueBy time.Duration) (cleared time.Duration, count int) {
	cleared = dueBy
	for _, t := range trips {
		if t.due <= dueBy && t.delivered != notYet {
			cleared, count = max(cleared, t.delivered), count+1
		}
	}
	return cleared, count
}

func backlogOf(trips []trip, from, until time.Duration) (curve []Point) {
	const samples = 400
	step := max((until-from)/samples, time.Millisecond)
	changes := make([]int, (until-from)/step+1)
	change := func(at time.Duration, by int) {
		if at <= until {
			if sample := int((max(at-from, 0) + step - 1) / step); sample < len(changes) {
				changes[sample] += by
			}
		}
	}
	for _, t := range trips {
		change(t.due, 1)
		change(t.delivered, -1)
	}
	backlog := 0
	for i, by := range changes {
		backlog += by
		curve = append(curve, Point{(time.Duration(i) * step).Round(time.Millisecond).Seconds(), float64(backlog)})
	}
	return curve
}

// LatencyOf returns the milliseconds from due to first delivered, of a history's committed events.
func LatencyOf(records []history.Record) Latency[float64] {
	latency, _ := latencyOf(tripsOf(records))
	return latency
}
