package forwarder

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// sizes are the schedule's bounds. Tests shrink them to reach the edges quickly.
type sizes struct {
	// batch is the most events in one read or one publish.
	batch int
	// buffer is the most events in memory.
	buffer int
	// perKey is what one key may keep of a full buffer, if its events go one at a time.
	perKey int
}

var defaultSizes = sizes{batch: 1000, buffer: 8000, perKey: 64}

// schedule decides what to read and what to send. It does no I/O and is told the
// time, so a test can drive it through any interleaving.
//
// It keeps two rules, from which the promises follow. Every pending event of an
// owned shard is in the buffer, above its lane's floor, or behind a hold. And what
// the buffer has of a key is always that key's oldest events.
type schedule struct {
	mu         sync.Mutex
	config     Config
	sizes      sizes
	keepsOrder bool
	delays     delays
	log        *journal

	// active shards are read and sent. Surplus ones wait for their last events to be recorded.
	active, surplus driver.Shards

	buffer
	reading
	holding
	sending
	reporting
}

func newSchedule(config Config, sizes sizes, traits transports.Traits, delays delays, log *journal) *schedule {
	s := &schedule{
		config: config, sizes: sizes, delays: delays, keepsOrder: traits.KeepsOrder, log: log,
		buffer:  buffer{events: map[int64]*event{}, keys: map[driver.Key]*key{}},
		reading: reading{lanes: map[string]*lane{}},
		holding: holding{holds: map[driver.Key]*driver.Failure{}, draining: map[driver.Key]*drainingKey{}},
		sending: sending{ready: []*readyKeys{{weight: 1}}, readyByTopic: map[string]*readyKeys{}, loneFailures: map[string]loneFailures{}},
	}
	for _, topic := range slices.Sorted(maps.Keys(config.Topics)) {
		if weight := config.Topics[topic].Weight; weight > 0 {
			s.lanes[topic], s.readyByTopic[topic] = &lane{weight: weight}, &readyKeys{weight: weight}
			s.ready = append(s.ready, s.readyByTopic[topic])
		}
	}
	return s
}

// own applies the result of renewing the leases.
func (s *schedule) own(share driver.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if gained := share.Owned &^ (s.active | s.surplus); gained != 0 {
		s.active |= gained
		s.main.rewind(gained, 0)
		for _, l := range s.lanes {
			l.rewind(gained, 0)
		}
		s.pollAt, s.listAt = time.Time{}, time.Time{}
	}
	if s.active.Len() <= share.Fair {
		return
	}
	for shard := range s.active.All() {
		if s.active.Len() > share.Fair {
			s.active &^= driver.Only(shard)
			s.surplus |= driver.Only(shard)
		}
	}
	s.dropSurplus()
}

func (s *schedule) dropSurplus() {
	for _, k := range s.keys {
		if s.surplus.Has(k.shard) {
			s.truncate(k, k.inFlight)
		}
	}
	for id, held := range s.draining {
		if s.surplus.Has(held.Shard) {
			delete(s.draining, id)
		}
	}
}

// takeSurplus returns the shards to hand over, once nothing about them is left to write.
func (s *schedule) takeSurplus() driver.Shards {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surplus == 0 || len(s.holds) > 0 || len(s.caughtUp) > 0 {
		return 0
	}
	idle := s.surplus
	for _, e := range s.events {
		idle &^= driver.Only(e.Shard)
	}
	s.surplus &^= idle
	return idle
}
