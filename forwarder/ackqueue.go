package forwarder

// How acknowledgements are batched.
//
// A published event is acknowledged to the store, which moves its row from the outbox table to the history table. A few
// goroutines, the acknowledgers, take batches from this queue to do that. While events trickle, a batch leaves at most
// every ackPause, so 100 events a second cost 4 commits and not 100. A batch leaves at once when a full one is waiting,
// when the relay stops, or when it is awaited: events stay in memory until they are acknowledged, and may be in the way.
//
// A key is a topic and an aggregate id, and a shard is one of 64 groups of keys. A shard is with one
// acknowledger at a time, so each key's events leave the table oldest first. What a relay sends again after
// a crash therefore ends with the key's latest event. The exception is a row that another transaction has
// locked: it is skipped, and tried again about each second, while the rest go on.

import (
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// acknowledgers is how many batches move to history at once. Moving a row costs the database several times as much
	// as reading it, so a single acknowledger would set the pace of the whole relay.
	acknowledgers = 2
	// evenShards is the set of even-numbered shards. It splits a backlog in halves, one for each acknowledger.
	evenShards driver.Shards = 0x5555_5555_5555_5555
	// ackPause is the wait after a batch before one that is not full. It delays no delivery, but the events
	// published during the pause are sent again after a crash.
	ackPause = 250 * time.Millisecond
	// After a batch of at least largeAck events the pause is only shortAckPause, so that a backlog's end does not linger.
	largeAck      = 100
	shortAckPause = 10 * time.Millisecond
	// lockedRowPause is the wait before locked rows are tried again.
	lockedRowPause = time.Second
)

// ackQueue holds the published events that no acknowledger has taken yet.
type ackQueue struct {
	batchSize int

	// waiting has the events to acknowledge, in the order of publishing. A batch that is not full may leave at nextBatchAt.
	waiting     []*event
	nextBatchAt time.Time
	// busy is the shards that have events in a batch which an acknowledger is working on.
	busy driver.Shards
	// locked has the events whose rows were locked. They return to waiting at retryLockedAt, unless that is zero.
	locked        []*event
	retryLockedAt time.Time
	isClosing     bool
}

func (q *ackQueue) push(events []*event) { q.waiting = append(q.waiting, events...) }

// take returns a batch to acknowledge. If none may leave, take returns when to ask again, or the zero time if only
// a call to push or finish can change the answer.
func (q *ackQueue) take(isAwaited bool, now time.Time) (refs []driver.Ref, retryAt time.Time) {
	if !q.retryLockedAt.IsZero() && !now.Before(q.retryLockedAt) {
		q.waiting = append(q.locked, q.waiting...)
		q.locked = nil
		q.retryLockedAt = time.Time{}
	}
	shards := ^q.busy
	switch hasFullBatch := len(q.waiting) >= q.batchSize; {
	case len(q.waiting) == 0:
		return nil, q.retryLockedAt
	case !hasFullBatch && !isAwaited && !q.isClosing && now.Before(q.nextBatchAt):
		return nil, q.nextBatchAt
	case hasFullBatch && q.busy == 0:
		// A batch of all shards would leave the other acknowledger nothing to take.
		shards = evenShards
		if !shards.Has(q.waiting[0].Shard) {
			shards = ^evenShards
		}
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(e *event) bool {
		if len(refs) == q.batchSize || !shards.Has(e.Shard) {
			return false
		}
		refs = append(refs, e.Ref)
		q.busy |= driver.Only(e.Shard)
		return true
	})
	if len(refs) >= largeAck {
		q.nextBatchAt = now.Add(shortAckPause)
	} else if len(refs) > 0 {
		q.nextBatchAt = now.Add(ackPause)
	}
	return refs, time.Time{}
}

// finish notes that the batch which had a shard's events is done, so that any acknowledger may take the shard's next events.
func (q *ackQueue) finish(shard int) { q.busy &^= driver.Only(shard) }

// retriesLocked reports whether an event whose row is locked may be passed to pushLocked. It may not after
// close, since the retries would keep the relay from stopping.
func (q *ackQueue) retriesLocked() bool { return !q.isClosing }

// pushLocked queues an event to be tried again in about lockedRowPause, or sooner if a retry of other
// locked rows is scheduled already.
func (q *ackQueue) pushLocked(e *event) {
	q.locked = append(q.locked, e)
	if q.retryLockedAt.IsZero() {
		q.retryLockedAt = q.nextBatchAt.Add(lockedRowPause)
	}
}

// close gives the locked rows one last try, at once. It is safe to repeat.
func (q *ackQueue) close(now time.Time) {
	q.isClosing = true
	q.retryLockedAt = now
}
