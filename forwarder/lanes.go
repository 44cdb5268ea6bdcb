package forwarder

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// floors holds, for each shard, the sequence that scans start after. It never passes
// a number that a transaction could still commit.
type floors [driver.ShardCount]int64

func (f *floors) rewind(shards driver.Shards, to int64) {
	for shard := range shards.All() {
		f[shard] = min(f[shard], to)
	}
}

func (f *floors) advance(shards driver.Shards, to int64) {
	for shard := range shards.All() {
		f[shard] = max(f[shard], to)
	}
}

func (f *floors) lowest(shards driver.Shards) int64 {
	lowest := int64(math.MaxInt64)
	for shard := range shards.All() {
		lowest = min(lowest, f[shard])
	}
	return lowest
}

// groups splits shards by floor, so that newly gained ones catch up without delaying the rest.
func (f *floors) groups(shards driver.Shards) (groups []driver.Shards) {
	for shards != 0 {
		floor := f.lowest(shards)
		var group driver.Shards
		for shard := range shards.All() {
			if f[shard] == floor {
				group |= driver.Only(shard)
			}
		}
		groups, shards = append(groups, group), shards&^group
	}
	return groups
}

// lane is a topic that is read apart from the rest, with floors of its own: always if
// it has a weight, and otherwise from when it refuses an event until it has caught up.
type lane struct {
	floors
	weight int
	// paused lanes are read only to probe them, one event at a time.
	paused   bool
	probeAt  time.Time
	refusals int
	reason   string
	// rewound spoils the read under way, which began before events were dropped.
	rewound bool
}

// pause stops the topics, which map to their reasons, and drops their waiting events.
func (s *schedule) pause(topics map[string]string, now time.Time) {
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		reason := topics[topic]
		l := s.lanes[topic]
		if l == nil {
			l = &lane{floors: s.main}
			s.lanes[topic] = l
		}
		if l.refusals++; l.refusals == 1 {
			s.log.paused(topic, reason)
		}
		l.paused, l.rewound, l.reason, l.probeAt = true, true, reason, now.Add(s.delays.outageDelay(l.refusals))
	}
	for _, k := range s.keys {
		if _, refused := topics[k.id.Topic]; refused {
			for _, e := range k.queue[k.inFlight:] {
				// All shards, so that they stay in one group and one scan serves them.
				s.lanes[k.id.Topic].rewind(s.active, e.Sequence-1)
			}
			s.truncate(k, k.inFlight)
		}
	}
	for id := range s.draining {
		if _, refused := topics[id.Topic]; refused {
			delete(s.draining, id)
		}
	}
}

func (s *schedule) resume(topic string) {
	if l := s.lanes[topic]; l != nil && l.refusals > 0 {
		l.paused, l.refusals = false, 0
		s.pollAt, s.listAt = time.Time{}, time.Time{}
		s.log.resumed(topic)
	}
}

func (s *schedule) isPaused(topic string) bool {
	l := s.lanes[topic]
	return l != nil && l.paused
}

// mergeLanes returns topics that have caught up to the main scan.
func (s *schedule) mergeLanes(now time.Time) {
	for topic, l := range s.lanes {
		// A topic that has yet to take an event keeps its backoff for a while.
		merged := l.weight == 0 && !l.paused && (l.refusals == 0 || now.Sub(l.probeAt) > time.Minute)
		for shard := range s.active.All() {
			merged = merged && l.floors[shard] >= s.main[shard]
		}
		if merged {
			delete(s.lanes, topic)
		}
	}
}
