package forwarder

import (
	"cmp"
	"slices"
	"time"
)

// sending is the schedule's state for deciding what to send next. A key with events
// is in one place at a time: ready, resting, suspect or in a batch. Keys that have
// been emptied stay in the lists until they come up.
type sending struct {
	// ready starts with the keys of all topics that have no weight.
	ready        []*readyKeys
	readyByTopic map[string]*readyKeys
	resting      []*key
	// suspects were in a batch that failed while the broker was up. They go in ever
	// smaller batches, one batch at a time, until the culprit fails alone.
	suspects      []*key
	investigating bool
	// halved gathers the new suspects while a batch is being reported.
	halved []*key
	// loneFailures is by topic, since its last acknowledgement.
	loneFailures map[string]loneFailures

	// outages counts the batches in a row that the broker failed.
	outages int
	// failedTopic is the topic of the last failure that looked like an outage. The log says that the
	// broker is back only once an event of this topic is acknowledged.
	failedTopic string
	sendAt      time.Time
	acks        int
}

type loneFailures struct {
	lastKey string
	keys    int
}

type readyKeys struct {
	weight int
	keys   []*key
	// grouped is how many at the front are in order of topic.
	grouped int
}

// batch is events on their way to the broker. Those of one key are adjacent.
type batch struct {
	events     []*event
	bytes      int
	ofSuspects bool
	// timedOut is set by the sender if the broker used up all its time.
	timedOut bool
	// acksBefore is the schedule's count of acknowledgements when the batch left.
	acksBefore int
}

// nextBatch returns a batch, or else when to ask again if nothing changes before then.
func (s *schedule) nextBatch(now time.Time) (*batch, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case now.Before(s.sendAt):
		return nil, s.sendAt
	}
	var retryAt time.Time
	s.resting = slices.DeleteFunc(s.resting, func(k *key) bool {
		if now.Before(k.restUntil) {
			retryAt = earliest(retryAt, k.restUntil)
			return len(k.queue) == 0
		}
		s.enqueue(k)
		return true
	})

	b := &batch{acksBefore: s.acks}
	if !s.investigating {
		s.suspects = s.fill(b, s.suspects, s.sizes.batch, s.readBytes())
		b.ofSuspects = len(b.events) > 0
		s.investigating = b.ofSuspects
	}
	if !b.ofSuspects {
		s.fillByWeight(b)
	}
	if len(b.events) == 0 {
		return nil, retryAt
	}
	return b, time.Time{}
}

// fillByWeight gives each weight its share of the batch, and what is left to whoever can use it.
func (s *schedule) fillByWeight(b *batch) {
	total := 0
	for _, ready := range s.ready {
		total += ready.weight * min(len(ready.keys), 1)
	}
	for _, ready := range s.ready {
		if len(ready.keys) > 0 {
			s.fillFrom(b, ready, len(b.events)+max(1, s.sizes.batch*ready.weight/total), b.bytes+max(1, s.readBytes()*ready.weight/total))
		}
	}
	for _, ready := range s.ready {
		s.fillFrom(b, ready, s.sizes.batch, s.readBytes())
	}
}

// fillFrom sends a queue that is longer than a batch topic by topic, since a broker pays for
// each topic in a request. Later keys wait behind the whole group, so none starves.
func (s *schedule) fillFrom(b *batch, ready *readyKeys, limit, byteLimit int) {
	if ready.grouped == 0 && len(ready.keys) > s.sizes.batch {
		slices.SortFunc(ready.keys, func(a, b *key) int { return cmp.Compare(a.id.Topic, b.id.Topic) })
		ready.grouped = len(ready.keys)
	}
	rest := s.fill(b, ready.keys, limit, byteLimit)
	ready.keys, ready.grouped = rest, max(0, ready.grouped-len(ready.keys)+len(rest))
}

// fill moves keys from the front of a list into the batch, up to a size, and returns the rest.
func (s *schedule) fill(b *batch, keys []*key, limit, byteLimit int) []*key {
	for ; len(keys) > 0; keys[0], keys = nil, keys[1:] {
		k := keys[0]
		if len(k.queue) == 0 {
			continue
		}
		if k.company > 0 {
			limit = min(limit, k.company)
		}
		for _, e := range k.queue {
			if len(b.events) >= limit || b.bytes >= byteLimit || k.inFlight > 0 && !s.keepsOrder {
				break
			}
			b.events = append(b.events, e)
			b.bytes += e.Size
			k.inFlight++
		}
		if k.inFlight == 0 {
			break
		}
	}
	return keys
}

func (s *schedule) enqueue(k *key) {
	if k.company > 0 {
		s.suspects = append(s.suspects, k)
	} else {
		ready := cmp.Or(s.readyByTopic[k.id.Topic], s.ready[0])
		ready.keys = append(ready.keys, k)
	}
}
