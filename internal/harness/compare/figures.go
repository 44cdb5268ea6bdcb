package compare

import (
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/conformance/history"
)

// The figures in this file are worked out afterwards, from the recorded history of writes
// and deliveries, so computing them does not slow down what is measured.

// undelivered is the delivery time of an event that has not arrived.
const undelivered = time.Duration(math.MaxInt64)

// timing is when a committed event was due to be written, and when it was first delivered.
type timing struct{ due, delivered time.Duration }

// timingsOf returns a timing for each committed event, in the order of enqueue.
func timingsOf(records []history.Record) (timings []timing) {
	delivered, committed := map[uuid.UUID]time.Duration{}, map[int64]bool{}
	for _, r := range slices.Backward(records) { // Going backward leaves each event's first delivery in the map.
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
				at = undelivered
			}
			timings = append(timings, timing{r.At, at})
		}
	}
	return timings
}

// percentiles are the points of the latency chart.
var percentiles = []float64{0, 25, 50, 65, 75, 85, 90, 93, 95, 97, 98, 99, 99.5, 99.7, 99.9}

// latencyOf returns percentiles of the milliseconds from when an event was due to when it
// was delivered. It uses the nearest-rank method, so each figure is a real event's.
func latencyOf(timings []timing) (latency Latency[float64], distribution []Point) {
	var sorted []float64
	for _, t := range timings {
		sorted = append(sorted, float64(t.delivered-t.due)/float64(time.Millisecond))
	}
	if len(sorted) == 0 {
		return latency, nil
	}
	slices.Sort(sorted)
	at := func(percentile float64) float64 {
		return sorted[max(0, int(math.Ceil(percentile*float64(len(sorted))/100))-1)]
	}
	for _, percentile := range percentiles {
		distribution = append(distribution, Point{percentile, at(percentile)})
	}
	return Latency[float64]{at(50), at(95), at(99), at(100)}, distribution
}

// consumeRate returns events a second from the first delivery to the last,
// which leaves out the time that the consumer took to join.
func consumeRate(timings []timing) float64 {
	first, last := undelivered, time.Duration(0)
	for _, t := range timings {
		first, last = min(first, t.delivered), max(last, t.delivered)
	}
	return float64(len(timings)-1) / max(last-first, time.Microsecond).Seconds()
}

// clearedAt counts the events that were due by the time dueBy and have been delivered. It
// also returns when the last of them was delivered, or dueBy if that is later.
func clearedAt(timings []timing, dueBy time.Duration) (cleared time.Duration, count int) {
	cleared = dueBy
	for _, t := range timings {
		if t.due <= dueBy && t.delivered != undelivered {
			cleared = max(cleared, t.delivered)
			count++
		}
	}
	return cleared, count
}

// backlogOf samples how many events were due and not yet delivered, between the times from and until. A point's X is the
// seconds after from. Each event adds 1 at the first sample after it was due, and takes 1 away at the first after its delivery.
func backlogOf(timings []timing, from, until time.Duration) (curve []Point) {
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
	for _, t := range timings {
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
