package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/source"
)

// horizonInterval limits how often pg_locks is read, which briefly takes every lock
// partition. In between, scans go over that much of the recent past again.
const horizonInterval = 100 * time.Millisecond

// horizon finds the sequence at or below which no event can still appear.
//
// A writer locks the table before it draws a number and keeps the lock until it
// ends. So every number drawn so far belongs to a transaction that has ended or
// that holds the lock now. Once those have ended too, the numbers are settled.
type horizon struct {
	settled int64
	// waiting is the sample that settles next, less the writers seen to have ended.
	waiting horizonSample
	// lastDrawn is from the latest sample.
	lastDrawn int64
	sampledAt time.Time
}

type horizonSample struct {
	lastDrawn int64
	// writers holds virtual transaction ids, since a writer may have no other yet.
	writers []string
}

// statements fill in the sample. Their order matters.
func (h *horizonSample) statements(store *Store) []statement {
	return []statement{
		sqlOf(`SELECT last_value - (NOT is_called)::integer FROM public.outbox_sequence`).into(&h.lastDrawn),
		sqlOf(`SELECT array_agg(virtualtransaction) FROM pg_locks
		       WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = $1::text::regclass
		         AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
			store.eventsTable()).into(&h.writers),
	}
}

func (h *horizon) due() bool { return time.Since(h.sampledAt) >= horizonInterval }

func (h *horizon) advance(sample horizonSample) error {
	if sample.lastDrawn < h.lastDrawn {
		return fmt.Errorf("%w: the sequence went back from %d to %d", source.ErrLeaseLost, h.lastDrawn, sample.lastDrawn)
	}
	h.lastDrawn, h.sampledAt = sample.lastDrawn, time.Now()
	h.waiting.writers = slices.DeleteFunc(h.waiting.writers, func(writer string) bool {
		return !slices.Contains(sample.writers, writer)
	})
	if len(h.waiting.writers) == 0 {
		h.settled, h.waiting = h.waiting.lastDrawn, sample
	}
	if len(sample.writers) == 0 {
		h.settled = sample.lastDrawn
	}
	return nil
}
