package forwarder

import (
	"cmp"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// maxDrainingKeys bounds the held keys in memory. Any number more wait in the store.
const maxDrainingKeys = 1000

// holding is the schedule's state for keys that are out of the main scan. A key is
// held when it fails or crowds the buffer, drains when its hold comes due, and is
// released when the buffer has all that is left of it.
type holding struct {
	// holds are yet to be written. A nil failure stands for a busy key.
	holds    map[driver.Key]*driver.Failure
	draining map[driver.Key]*drainingKey
	// caughtUp keys are yet to be released.
	caughtUp []driver.HeldKey

	listAt time.Time
	// moreDue is true if the last list of due keys was cut short.
	moreDue bool
	// keyReads numbers the reads of draining keys.
	keyReads int
}

type drainingKey struct {
	driver.HeldKey
	floor int64
	// lastRead lets the key that has waited longest go first.
	lastRead int
}

// hold drops a key's events, to be read again when the failure's time is up.
func (s *schedule) hold(k *key, failure driver.Failure) {
	failed := k.queue[0]
	failure.Event, failure.Type, failure.Attempts = failed.Ref, failed.Type, failed.Attempts
	if failure.SpendsAttempt {
		failure.Attempts++
	}
	failure.LetPass = s.config.Topics[k.id.Topic].LetPass
	s.holds[k.id] = &failure
	s.truncate(k, 0)
}

// moveBusyKeysAside frees the buffer of keys that go one event per round trip.
func (s *schedule) moveBusyKeysAside() {
	if s.keepsOrder {
		return
	}
	for _, k := range s.keys {
		if len(k.queue) <= s.sizes.perKey && k.bytes <= s.readBytes() || s.draining[k.id] != nil {
			continue
		}
		keep, bytes := 1, k.queue[0].Size
		for keep < min(len(k.queue), s.sizes.perKey) && bytes+k.queue[keep].Size <= s.readBytes() {
			keep, bytes = keep+1, bytes+k.queue[keep].Size
		}
		if keep < len(k.queue) {
			s.truncate(k, keep)
			s.holds[k.id] = nil
			s.listAt = time.Time{}
		}
	}
}

// takeHolds returns the holds to write and the keys to release. The caller does both
// before it reads again, or else ends the session.
func (s *schedule) takeHolds() (holds []driver.Hold, caughtUp []driver.HeldKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	caughtUp = slices.DeleteFunc(s.caughtUp, func(key driver.HeldKey) bool {
		_, heldAgain := s.holds[key.Key]
		return heldAgain
	})
	for id, failure := range s.holds {
		holds = append(holds, driver.Hold{Key: id, Failure: failure})
		delete(s.draining, id)
	}
	slices.SortFunc(holds, func(a, b driver.Hold) int { return compareKeys(a.Key, b.Key) })
	clear(s.holds)
	s.caughtUp = nil
	return holds, caughtUp
}

func (s *schedule) wantsDueKeys(now time.Time) (shards driver.Shards, pausedTopics []string, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	runningLow := s.moreDue && len(s.draining) < maxDrainingKeys/2
	if s.active == 0 || now.Before(s.listAt) && !runningLow {
		return 0, nil, false
	}
	for topic, l := range s.lanes {
		if l.paused {
			pausedTopics = append(pausedTopics, topic)
		}
	}
	return s.active, pausedTopics, true
}

// putOffDueKeys keeps held keys from being listed again before a time.
func (s *schedule) putOffDueKeys(until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listAt, s.moreDue = until, false
}

// drain starts reading the keys whose holds have come due.
func (s *schedule) drain(due []driver.HeldKey, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listAt, s.moreDue = now.Add(min(s.config.PollInterval, time.Second)), len(due) >= maxDrainingKeys
	for _, held := range due {
		// A hold that has changed may stand for a retried event below the key's floor.
		known := s.draining[held.Key]
		if (known == nil && len(s.draining) < maxDrainingKeys || known != nil && !known.DueAt.Equal(held.DueAt)) && !s.isPaused(held.Topic) {
			s.draining[held.Key] = &drainingKey{HeldKey: held}
		}
	}
}

// planKeyScan returns nil if every draining key has enough in the buffer.
func (s *schedule) planKeyScan() *driver.KeyScan {
	var hungry []*drainingKey
	for id, held := range s.draining {
		if k := s.keys[id]; k == nil || len(k.queue) <= s.sizes.perKey/2 && k.bytes < s.readBytes() {
			hungry = append(hungry, held)
		}
	}
	if len(hungry) == 0 {
		return nil
	}
	slices.SortFunc(hungry, func(a, b *drainingKey) int {
		return cmp.Or(cmp.Compare(a.lastRead, b.lastRead), a.DueAt.Compare(b.DueAt),
			cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.AggregateID, b.AggregateID))
	})
	scan := &driver.KeyScan{PerKey: s.sizes.perKey}
	if s.keepsOrder {
		scan.PerKey = max(scan.PerKey, s.sizes.batch/len(hungry))
	}
	for _, held := range hungry {
		scan.Keys, scan.Floors = append(scan.Keys, held.HeldKey), append(scan.Floors, held.floor)
	}
	scan.Limits = s.limits(slices.Min(scan.Floors))
	return scan
}

func (s *schedule) admitKeys(scan *driver.KeyScan, page driver.Page, now time.Time) {
	s.keyReads++
	records := page.Records
	for i, key := range scan.Keys {
		count := 0
		for count < len(records) && records[count].Key == key.Key {
			count++
		}
		own := records[:count]
		records = records[count:]
		cutShort := page.More && len(records) == 0

		// The key may have failed, or its topic been paused, during the read.
		if _, heldAgain := s.holds[key.Key]; !heldAgain && s.draining[key.Key] != nil {
			held := s.draining[key.Key]
			held.lastRead = s.keyReads
			for _, record := range own {
				s.add(record, now.Add(record.QueuedAt.Sub(page.Now)))
				held.floor = min(record.Sequence, page.Floor)
			}
			switch {
			case count == scan.PerKey || cutShort:
				// A limit ended the read, so the key may have more right after its last record.
			case page.Through[i] != driver.EndOfTable:
				// The read stopped short of the table's end, and found all of the key up to there.
				held.floor = page.Through[i]
			default:
				// Whatever commits from now on is above every floor, so the main scan will find it.
				s.caughtUp = append(s.caughtUp, key)
				delete(s.draining, key.Key)
			}
		}
		if cutShort {
			return
		}
	}
}

func compareKeys(a, b driver.Key) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.AggregateID, b.AggregateID))
}
