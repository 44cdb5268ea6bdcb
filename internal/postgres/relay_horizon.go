package postgres

import (
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// A relay's scans start from a floor, a position in the events' sequence, which must not pass a sequence
// number that a writer has drawn and not yet committed. This file finds how far the floor may go.
//
// A number is settled when no event can still appear at or below it. If 400 is settled, and a scan finds the events
// 401 and 402, then so is 402. That is all it takes until there is a gap: a number whose writer is open or has
// rolled back, or whose event the scan did not select.
//
// A writer locks the events table before it draws a number, and keeps the lock until it ends. So to pass a gap, a sample
// reads the last number drawn, say 500, and then lists the holders of the lock, say A and B. Once later samples show
// that A and B have ended, 500 is settled.
//
// If A stays open for an hour, the unsettled range grows, and every scan would have to go over all of it. So once
// that range is too long, A becomes a straggler: the horizon, which keeps this account, notes where A's numbers can
// start, and moves on without it. While there is a straggler, every read is followed by a sample. If that shows that
// A has ended, the read may have seen a later event of A's and missed an earlier one. So the read's result is cut
// off where A's numbers can start, and the relay is told to rewind its floors to there. After a burst of writes, a
// writer that has only just begun can become a straggler too, which costs a short rewind.

// horizonInterval limits how often a sample is taken, since reading pg_locks briefly stops all locking on the
// server. After a gap the floor lags by about this much, so each scan goes over that much of the recent past again.
const horizonInterval = 100 * time.Millisecond

// horizon is what one session knows of the sequences and their writers.
type horizon struct {
	// settled is the sequence at or below which only a straggler's events can still appear.
	settled int64
	// waiting is the sample whose lastDrawn settles next. Its writers are removed from it as they are seen to end.
	waiting horizonSample
	// stragglers maps each writer that was left behind to the sequence that was settled at that moment.
	stragglers map[string]int64
	// rewindTo is the sequence to which the relay must lower its floors. It is set when a straggler is
	// seen to have ended, and cleared once the relay has been told.
	rewindTo *int64
	// sampledAt is the time of the latest sample.
	sampledAt time.Time
}

// horizonSample is the last sequence drawn at one moment, and the writers that were open just afterwards.
type horizonSample struct {
	lastDrawn int64
	// writers holds virtual transaction ids, since a writer gets a real one only when it first changes a row.
	writers []string
}

const lastDrawnSQL = `SELECT last_value - (NOT is_called)::integer FROM public.outbox_sequence`

// writersSQL lists the open transactions that hold a writer's lock on the table $1.
//
// A transaction's locks outlast its commit by a moment, and one whose events an earlier statement has already seen
// must not be listed as open. An ordinary transaction is never listed after its commit, since PostgreSQL clears its
// virtual id in the very step that makes its commit visible. A prepared transaction, whose locks have no pid, keeps
// its virtual id. So it is listed only if its real id is still in progress in the current snapshot.
const writersSQL = `
	SELECT ARRAY(
		SELECT virtualtransaction FROM pg_locks, pg_current_snapshot() AS snapshot GROUP BY virtualtransaction
		HAVING bool_or(locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = (SELECT $1::text::regclass)
		               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
		   AND bool_or(pid IS NOT NULL OR age(transactionid) <= age(pg_snapshot_xmax(snapshot)::xid)
		               OR transactionid IN (SELECT pg_snapshot_xip(snapshot)::xid)))`

// statements returns the queries that fill in the sample. The writers must be listed second, so that
// the list has every open one that drew a sequence up to lastDrawn.
func (h *horizonSample) statements(names names) []statement {
	return []statement{
		sqlOf(lastDrawnSQL).into(&h.lastDrawn),
		sqlOf(writersSQL, names.of(eventsTable)).into(&h.writers),
	}
}

// due reports whether the next read must be followed by a sample, given the highest sequence that is known to have been drawn.
func (h *horizon) due(lastDrawn int64) bool {
	return len(h.stragglers) > 0 || lastDrawn > h.settled && time.Since(h.sampledAt) >= horizonInterval
}

// settleRun raises a page's floor over the events that follow it without a gap, which are among the page's
// records and the sequences that its scan skipped. It stops at lastDrawn, since the sequence will yet hand
// out any higher number, even if a restored row has that number now.
func (h *horizon) settleRun(page *driver.Page, skipped []int64, lastDrawn int64) {
	committed := slices.Clone(skipped)
	for i := range page.Records {
		committed = append(committed, page.Records[i].Sequence)
	}
	slices.Sort(committed)
	for _, sequence := range committed {
		if sequence == page.Floor+1 && sequence <= lastDrawn {
			page.Floor = sequence
		}
	}
	h.settled = max(h.settled, page.Floor)
}

// advance takes in a sample. Afterwards at most maxUnsettled numbers lie above the settled one.
func (h *horizon) advance(sample horizonSample, maxUnsettled int64) {
	h.sampledAt = time.Now()
	hasEnded := func(writer string) bool { return !slices.Contains(sample.writers, writer) }
	maps.DeleteFunc(h.stragglers, func(writer string, from int64) bool {
		if hasEnded(writer) && (h.rewindTo == nil || from < *h.rewindTo) {
			h.rewindTo = &from
		}
		return hasEnded(writer)
	})
	h.waiting.writers = slices.DeleteFunc(h.waiting.writers, hasEnded)

	// The first pass settles the waiting sample and the second the new one: each if its writers have
	// ended, or else by making them stragglers if too many numbers are unsettled.
	for range 2 {
		awaited := slices.DeleteFunc(slices.Clone(h.waiting.writers), func(writer string) bool {
			_, isStraggler := h.stragglers[writer]
			return isStraggler
		})
		if len(awaited) > 0 && sample.lastDrawn-h.settled <= maxUnsettled {
			break
		}
		for _, writer := range awaited {
			h.stragglers[writer] = h.settled
		}
		h.settled, h.waiting = max(h.settled, h.waiting.lastDrawn), sample
	}
}

// applyRewind rewinds a page if stragglers have ended since the last page.
func (h *horizon) applyRewind(page *driver.Page) {
	if h.rewindTo != nil {
		page.Rewind(*h.rewindTo)
		h.rewindTo = nil
	}
}

// advanceHorizon takes in a sample. It keeps the unsettled sequences well within what one scan
// examines, so that a scan from the floor reaches the newest events.
func (s *session) advanceHorizon(sample horizonSample) {
	s.horizon.advance(sample, s.scanSpan.window()/2)
}
