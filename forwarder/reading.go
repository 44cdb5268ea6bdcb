package forwarder

import (
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// reading is the schedule's state for deciding what to read next.
type reading struct {
	// main is the floors of all topics that have no lane.
	main  floors
	lanes map[string]*lane
	// round is the reads still to come before anything gets a second turn.
	round  []turn
	pollAt time.Time
	// pollPause grows from a millisecond to the poll interval while nothing turns up.
	pollPause time.Duration
}

type turnKind int

const (
	readMain turnKind = iota
	readLanes
	probeLane
	readKeys
)

type turn struct {
	kind   turnKind
	shards driver.Shards
	topics []string
	// credit is how many reads a weighted topic may make before the next turn.
	credit int
}

// creditPerBatch makes a read that only steps over other topics' events cost little of a turn.
const creditPerBatch = 16

// read is a turn made concrete. It is a scan unless keys is set.
type read struct {
	turn
	scan driver.Scan
	keys *driver.KeyScan
}

// hurry has the table polled at once, and often for a while: of the transactions
// that commit together only one notifies, and the others may be a moment behind.
func (s *schedule) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pollAt, s.pollPause = time.Time{}, 0
}

// nextRead returns a read, or else when to ask again if nothing changes before then.
func (s *schedule) nextRead(now time.Time) (*read, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasRoom() {
		s.moveBusyKeysAside()
	}
	switch {
	case len(s.holds) > 0 || len(s.caughtUp) > 0:
		return nil, now // A scan must see these first.
	case s.active == 0 || !s.hasRoom():
		return nil, time.Time{}
	}
	if next := s.takeTurn(now); next != nil {
		return next, time.Time{}
	}
	s.startRound(now)
	if next := s.takeTurn(now); next != nil {
		return next, time.Time{}
	}
	return nil, s.pollAt
}

func (s *schedule) startRound(now time.Time) {
	s.mergeLanes(now)
	if len(s.draining) > 0 {
		s.round = append(s.round, turn{kind: readKeys})
	}
	if now.Before(s.pollAt) {
		return
	}
	s.pollPause = min(max(2*s.pollPause, s.config.firstPollPause), s.config.PollInterval)
	s.pollAt = now.Add(s.pollPause)
	var resumed []string
	for _, topic := range slices.Sorted(maps.Keys(s.lanes)) {
		switch l := s.lanes[topic]; {
		case !l.paused && l.weight > 0:
			for _, shards := range l.groups(s.active) {
				s.round = append(s.round, turn{kind: readLanes, shards: shards, topics: []string{topic}, credit: l.weight * creditPerBatch})
			}
		case !l.paused:
			resumed = append(resumed, topic)
		case now.Before(l.probeAt):
			s.pollAt = earliest(s.pollAt, l.probeAt)
		default:
			s.round = append(s.round, turn{kind: probeLane, shards: s.active, topics: []string{topic}})
		}
	}
	for _, shards := range s.main.groups(s.active) {
		s.round = append(s.round, turn{kind: readMain, shards: shards})
	}
	// One scan serves all resumed topics, since after an outage there can be thousands.
	if len(resumed) > 0 {
		for _, shards := range s.lowestFloors(resumed).groups(s.active) {
			s.round = append(s.round, turn{kind: readLanes, shards: shards, topics: resumed})
		}
	}
}

func (s *schedule) lowestFloors(topics []string) *floors {
	lowest := s.lanes[topics[0]].floors
	for _, topic := range topics[1:] {
		for shard, floor := range s.lanes[topic].floors {
			lowest[shard] = min(lowest[shard], floor)
		}
	}
	return &lowest
}

// takeTurn passes over the turns that have lost their point since the round began.
func (s *schedule) takeTurn(now time.Time) *read {
	for len(s.round) > 0 {
		t := s.round[0]
		s.round = s.round[1:]
		if t.kind == readKeys {
			if scan := s.planKeyScan(); scan != nil {
				return &read{turn: t, keys: scan}
			}
		} else if scan, ok := s.planScan(t, now); ok {
			return &read{turn: t, scan: scan}
		}
	}
	return nil
}

func (s *schedule) planScan(t turn, now time.Time) (driver.Scan, bool) {
	scan := driver.Scan{Shards: t.shards & s.active}
	if t.kind == readMain {
		scan.Floor, scan.Topics, scan.Except = s.main.lowest(scan.Shards), slices.Collect(maps.Keys(s.lanes)), true
	} else {
		for _, topic := range t.topics {
			if l := s.lanes[topic]; l.paused == (t.kind == probeLane) && (!l.paused || !now.Before(l.probeAt)) {
				l.rewound = false
				scan.Topics = append(scan.Topics, topic)
			}
		}
		if len(scan.Topics) == 0 {
			return scan, false
		}
		scan.Floor = s.lowestFloors(scan.Topics).lowest(scan.Shards)
	}
	scan.Limits = s.limits(scan.Floor)
	if t.kind == probeLane {
		scan.Events = 1
	}
	return scan, scan.Shards != 0
}

// lowerFloors makes later scans start no higher than floor, where a long transaction may just have
// committed events. The reader calls it between reads, so there is no read under way to discard.
func (s *schedule) lowerFloors(floor int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.main.rewind(s.active, floor)
	for _, l := range s.lanes {
		l.rewind(s.active, floor)
	}
	for _, held := range s.draining {
		held.floor = min(held.floor, floor)
	}
	s.pollAt, s.pollPause = time.Time{}, 0
}

// admit takes in the result of a read.
func (s *schedule) admit(r *read, page driver.Page, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.kind == readKeys {
		s.admitKeys(r.keys, page, now)
		return
	}
	if page.More {
		s.pollAt, s.pollPause = time.Time{}, 0
	} else if soon := now.Add(s.config.firstPollPause); len(page.Records) > 0 && s.pollAt.After(soon) {
		s.pollAt, s.pollPause = soon, s.config.firstPollPause
	}
	for _, record := range page.Records {
		// Earlier events of this key or topic may have been dropped during the read.
		_, held := s.holds[record.Key]
		if l := s.lanes[record.Topic]; !held && (l == nil || r.kind != readMain && !l.rewound) {
			s.add(record, now.Add(record.QueuedAt.Sub(page.Now)))
		}
	}
	if r.kind == readMain {
		s.main.advance(r.scan.Shards, page.Floor)
		return
	}
	if r.credit -= max(1, creditPerBatch*min(len(page.Records), 1)); page.More && r.credit > 0 {
		s.round = slices.Insert(s.round, 0, r.turn)
	}
	for _, topic := range r.scan.Topics {
		l := s.lanes[topic]
		if l.rewound {
			continue
		}
		l.advance(r.scan.Shards, page.Floor)
		switch {
		case r.kind != probeLane:
		case len(page.Records) > 0:
			l.probeAt = now.Add(s.delays.outageDelay(l.refusals))
		case !page.More:
			l.paused = false // There is nothing to probe with, so the next event will tell.
		}
	}
}
