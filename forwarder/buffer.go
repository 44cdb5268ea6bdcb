package forwarder

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// sizes are a relay's limits in numbers of events. Tests shrink them to reach the edges quickly.
type sizes struct {
	// batch is the most events in one read, one publish or one acknowledgement.
	batch int
	// buffer is the most events in memory.
	buffer int
	// perKey is how many events one key (a topic and an aggregate id) may keep in a full buffer, if the
	// transport takes only one event of a key in each batch.
	perKey int
}

var defaultSizes = sizes{batch: 1000, buffer: 8000, perKey: 64}

const (
	// maxBatchBytes caps the bytes of one read or one publish, however large the buffer is.
	maxBatchBytes = 4 << 20
	// A broker's client copies each event as it encodes it. For a huge event the copies matter, so every
	// byte beyond hugeEventBytes is charged against the buffer's byte limit clientCopies more times.
	hugeEventBytes = 4 << 20
	clientCopies   = 3
)

// buffer holds events in memory from when they are read until the store has recorded them as published (acknowledged them),
// or until they are dropped to be read again. Reads skip whatever the buffer has, which keeps an event from being sent twice.
type buffer struct {
	sizes    sizes
	maxBytes int
	// share is the buffer's part of the memory that many tenants share, if the relay serves many.
	share budgetShare

	// events has every event, by its sequence number, and bytes is their total charge against maxBytes.
	events map[int64]*event
	bytes  int
	// keys has a queue for each key with events that are not published yet.
	keys map[driver.Key]*keyQueue
	// placeholders counts the events that were added by addPlaceholder.
	placeholders int
}

// event is an event in the buffer.
type event struct {
	driver.Record
	queue *keyQueue
	// queuedAt is when the event was enqueued or its replay was asked for, on this machine's clock, which
	// may differ from the database's.
	queuedAt time.Time
	// copyBytes is what the event is charged on top of its size, for the copies that the broker's client makes.
	copyBytes     int
	isPlaceholder bool
}

func newBuffer(sizes sizes, maxBytes int) buffer {
	return buffer{sizes: sizes, maxBytes: maxBytes, events: map[int64]*event{}, keys: map[driver.Key]*keyQueue{}}
}

// add appends an event to its key's queue. It returns the queue, and whether the event is the first in it.
func (b *buffer) add(record driver.Record, queuedAt time.Time, to *outlet) (queue *keyQueue, isNew bool) {
	queue = b.keys[record.Key]
	if isNew = queue == nil; isNew {
		queue = &keyQueue{key: record.Key, shard: record.Shard, outlet: to}
		b.keys[record.Key] = queue
	}
	e := &event{Record: record, queue: queue, queuedAt: queuedAt, copyBytes: clientCopies * max(0, record.Size-hugeEventBytes)}
	queue.events = append(queue.events, e)
	queue.charge(1, e.Size)
	b.events[e.Sequence] = e
	b.bytes += e.Size + e.copyBytes
	return queue, isNew
}

// addPlaceholder stands in for a published event whose row could not be acknowledged because it is locked.
// The placeholder has no payload. It only keeps reads from returning the row again.
func (b *buffer) addPlaceholder(ref driver.Ref, shard int) *event {
	e := &event{Record: driver.Record{Ref: ref, Shard: shard}, isPlaceholder: true}
	b.events[ref.Sequence] = e
	b.placeholders++
	return e
}

// markPublished takes a key's oldest events out of its queue. They stay in the buffer until remove is called.
func (b *buffer) markPublished(queue *keyQueue, count int) {
	for _, e := range queue.events[:count] {
		queue.charge(-1, -e.Size)
	}
	clear(queue.events[:count])
	queue.events = queue.events[count:]
	if queue.isEmpty() {
		delete(b.keys, queue.key)
	}
}

// remove frees the room of an event that is in no key's queue any more, and returns the event's shard, the
// group of keys that it belongs to.
func (b *buffer) remove(sequence int64) (shard int) {
	e := b.events[sequence]
	delete(b.events, sequence)
	b.bytes -= e.Size + e.copyBytes
	if e.isPlaceholder {
		b.placeholders--
	}
	return e.Shard
}

// truncate drops all but a key's oldest events. The caller must see to it that the dropped events are read again.
func (b *buffer) truncate(queue *keyQueue, keep int) {
	for _, e := range queue.events[keep:] {
		queue.charge(-1, -e.Size)
		b.remove(e.Sequence)
	}
	queue.events = slices.Delete(queue.events, keep, len(queue.events))
	if keep == 0 {
		delete(b.keys, queue.key)
	}
}

// dropUnsent drops all of a key's queued events but those that a sender, a goroutine that publishes batches, has in flight.
func (b *buffer) dropUnsent(queue *keyQueue) { b.truncate(queue, queue.inFlight) }

// trim truncates the queue of a key that has more than its share of events or bytes, and reports whether it dropped
// any. The key always keeps its oldest event, which a sender may be publishing.
func (b *buffer) trim(queue *keyQueue) bool {
	if len(queue.events) <= b.sizes.perKey && queue.bytes <= b.batchBytes() {
		return false
	}
	keep, bytes := 1, queue.oldest().Size
	for keep < min(len(queue.events), b.sizes.perKey) && bytes+queue.events[keep].Size <= b.batchBytes() {
		bytes += queue.events[keep].Size
		keep++
	}
	if keep == len(queue.events) {
		return false
	}
	b.truncate(queue, keep)
	return true
}

// refundCopies stops charging a key's oldest event for the copies of it that the broker's client makes.
func (b *buffer) refundCopies(queue *keyQueue) {
	b.bytes -= queue.oldest().copyBytes
	queue.oldest().copyBytes = 0
}

// batchBytes is the most bytes that one read or one publish carries, give or take its last event.
func (b *buffer) batchBytes() int { return min(b.maxBytes/4, maxBatchBytes) }

// hasRoom reports whether the result of one more read would fit.
func (b *buffer) hasRoom() bool {
	return len(b.events)+b.sizes.batch <= b.sizes.buffer && b.bytes+b.batchBytes() <= b.maxBytes && b.share.hasRoom()
}

// chargeShare must be called at the end of a step that has added or removed events.
func (b *buffer) chargeShare() { b.share.hold(len(b.events), b.bytes) }

// isBlockedByLocks reports whether the buffer is full, and some of its events are waiting for a locked row.
func (b *buffer) isBlockedByLocks() bool { return b.placeholders > 0 && !b.hasRoom() }

func (b *buffer) hasUnpublished() bool { return len(b.keys) > 0 }

// isRunningLow reports whether a key has so few unpublished events that more are worth reading.
func (b *buffer) isRunningLow(key driver.Key) bool {
	queue := b.keys[key]
	return queue == nil || len(queue.events) <= b.sizes.perKey/2 && queue.bytes < b.batchBytes()
}

// queues yields the keys' queues in no particular order. The caller may truncate them as it goes.
func (b *buffer) queues() iter.Seq[*keyQueue] { return maps.Values(b.keys) }

// shards returns the shards that have an event in the buffer, published or not.
func (b *buffer) shards() (shards driver.Shards) {
	for _, e := range b.events {
		shards |= driver.Only(e.Shard)
	}
	return shards
}

// readLimits returns the limits of a read that starts after the sequence number floor. They list the events
// that the read must skip because the buffer has them already.
func (b *buffer) readLimits(floor int64) driver.Limits {
	limits := driver.Limits{Events: b.sizes.batch, Bytes: b.batchBytes()}
	for sequence := range b.events {
		if sequence > floor {
			limits.Skip = append(limits.Skip, sequence)
		}
	}
	return limits
}

// keyQueue is the unpublished events of one key, oldest first. A queue that has become empty is never used again:
// the key's next event gets a new one.
type keyQueue struct {
	key    driver.Key
	shard  int
	outlet *outlet
	events []*event
	bytes  int
	// inFlight is how many of the oldest events a sender is publishing.
	inFlight int
	// suspicion is the record of the oldest event's failures, by which [blame] decides whether the event is
	// at fault. It is kept here, and not in blame, to spare a map look-up for each key of each batch.
	suspicion suspicion
}

// charge counts events that enter the queue, or with negative numbers leave it.
func (q *keyQueue) charge(events, bytes int) {
	q.bytes += bytes
	q.outlet.allowance.charge(events, bytes)
}

func (q *keyQueue) isEmpty() bool { return len(q.events) == 0 }

func (q *keyQueue) oldest() *event { return q.events[0] }

// unsent returns the events that no sender has.
func (q *keyQueue) unsent() []*event { return q.events[q.inFlight:] }

// beginFlight notes that the oldest unsent event has been put in a batch.
func (q *keyQueue) beginFlight() { q.inFlight++ }

// endFlight notes that the key's batch has come back, and returns the events that were in it.
func (q *keyQueue) endFlight() []*event {
	sent := q.events[:q.inFlight]
	q.inFlight = 0
	return sent
}
