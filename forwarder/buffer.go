package forwarder

import (
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// buffer holds events from when they are read until they are recorded or dropped.
type buffer struct {
	events map[int64]*event
	bytes  int
	// keys holds those with events that the broker has not acknowledged.
	keys map[driver.Key]*key
	// acknowledged events wait here for a recorder, until recordAt if there are few.
	acknowledged []*event
	recordAt     time.Time
	// recording is the shards that recorders are busy with.
	recording driver.Shards
	// locked events are acknowledged too, but somebody has locked their rows.
	locked      []*event
	lockedUntil time.Time
	// lockedCount includes those that are being tried again.
	lockedCount int
	isEnding    bool
}

type event struct {
	driver.Record
	key *key
	// queuedAt is QueuedAt on this machine's clock.
	queuedAt time.Time
	// copies is what it takes of the buffer beside its size.
	copies   int
	isLocked bool
}

// hugeBytes is the size past which the copies that a broker's client makes of an event count too.
const hugeBytes = 4 << 20

// key is the unacknowledged events of one key, oldest first.
type key struct {
	id    driver.Key
	shard int
	queue []*event
	bytes int
	// inFlight is how many at the head of the queue are with a sender.
	inFlight int

	// strikes counts the failures of the oldest event that nobody has been blamed for.
	strikes int
	// acksAtStrike is the schedule's count of acknowledgements at the last of those.
	acksAtStrike int
	// company, if not zero, is the largest batch that the key may go in.
	company int
	// restUntil is when a resting key may be sent again.
	restUntil time.Time
}

func (s *schedule) add(record driver.Record, queuedAt time.Time) {
	k := s.keys[record.Key]
	if k == nil {
		k = &key{id: record.Key, shard: record.Shard}
		if s.isPaused(k.id.Topic) {
			k.company = 1 // A probe goes alone, so that it cannot take others down with it.
		}
		s.keys[k.id] = k
		s.enqueue(k)
	}
	e := &event{Record: record, key: k, queuedAt: queuedAt, copies: 3 * max(0, record.Size-hugeBytes)}
	k.queue = append(k.queue, e)
	k.bytes += e.Size
	s.events[e.Sequence] = e
	s.bytes += e.Size + e.copies
}

// truncate drops all but a key's oldest events. The caller sees to it that they are read again.
func (s *schedule) truncate(k *key, keep int) {
	for _, e := range k.queue[keep:] {
		k.bytes -= e.Size
		s.forget(e)
	}
	k.queue = slices.Delete(k.queue, keep, len(k.queue))
	if keep == 0 {
		delete(s.keys, k.id)
	}
}

// acknowledge passes a key's oldest events to the recorder.
func (s *schedule) acknowledge(k *key, count int) {
	for _, e := range k.queue[:count] {
		k.bytes -= e.Size
		s.acknowledged = append(s.acknowledged, e)
	}
	clear(k.queue[:count])
	if k.queue = k.queue[count:]; len(k.queue) == 0 {
		delete(s.keys, k.id)
	}
}

func (s *schedule) forget(e *event) {
	delete(s.events, e.Sequence)
	s.bytes -= e.Size + e.copies
	if e.isLocked {
		s.lockedCount--
	}
}

// readBytes is the most that one read or one batch carries.
func (s *schedule) readBytes() int { return min(s.config.MaxBufferBytes/4, 4<<20) }

func (s *schedule) hasRoom() bool {
	return len(s.events)+s.sizes.batch <= s.sizes.buffer && s.bytes+s.readBytes() <= s.config.MaxBufferBytes
}

// limits returns the bounds of a read that starts after floor.
func (s *schedule) limits(floor int64) driver.Limits {
	limits := driver.Limits{Events: s.sizes.batch, Bytes: s.readBytes()}
	for sequence := range s.events {
		if sequence > floor {
			limits.Skip = append(limits.Skip, sequence)
		}
	}
	return limits
}
