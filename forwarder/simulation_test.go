package forwarder

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

var seeds = flag.Uint64("seeds", 30, "how many random histories the simulation runs")

// flaw is what is wrong with one event.
type flaw int

const (
	sound flaw = iota
	refusedForGood
	refusedForNow
	looksLikeOutage
	leaderless
)

var flawOutcomes = map[flaw]error{
	refusedForGood: transports.ErrRejected, refusedForNow: errors.New("try later"), leaderless: transports.ErrPartitionUnavailable,
}

const largestModelEvent = 400

// simulation runs the real reader and schedule among model writers, senders, a
// recorders, an operator, another relay and a broker, in a seeded random order.
type simulation struct {
	*testing.T
	random *rand.Rand
	store  *modelStore
	reader *reader
	*schedule

	canPing, calm bool
	open          map[driver.Key][]*modelRow
	unlocked      *modelRow
	undelivered   map[driver.Key][]int64
	mayRepeat     map[int64]bool
	guilty        map[int64]bool
	flaws         map[int64]flaw
	refusing      map[string]bool
	down          bool
	inFlight      [senders]*batch
	withRecorder  [recorders][]driver.Ref
}

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed).run() })
		})
	}
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	t.Helper()
	topics := map[string]TopicConfig{"topic1": {Weight: int(seed % 5)}, "topic2": {LetPass: seed%7 < 2}}
	config, err := Config{Topics: topics, MaxBufferBytes: 2048, MaxAttempts: 2, Logger: slog.New(slog.DiscardHandler)}.resolve()
	require.NoError(t, err)
	s := &simulation{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), canPing: seed%4 < 3,
		open: map[driver.Key][]*modelRow{}, undelivered: map[driver.Key][]int64{},
		mayRepeat: map[int64]bool{}, guilty: map[int64]bool{}, flaws: map[int64]flaw{}, refusing: map[string]bool{},
	}
	s.store = &modelStore{
		holds: map[driver.Key]time.Time{}, fair: modelShards, interleave: s.interleave, onFailure: s.checkBlame,
		maxUnsettled: 2 << (seed % 11), span: 1, passed: map[*modelRow]bool{},
	}
	meters, err := newMeters(config, transports.Traits{})
	require.NoError(t, err)
	f := &Forwarder{config: config, log: newJournal(config.Logger), meters: meters}
	s.schedule = newSchedule(config, transports.Traits{KeepsOrder: seed%3 == 0}, f.log)
	s.sizes = sizes{batch: 5, buffer: 16, perKey: 2}
	s.reader = &reader{term: &term{Forwarder: f, session: s.store, schedule: s.schedule, sendable: newSignal()}}
	return s
}

func (s *simulation) run() {
	for range 500 {
		s.step()
	}
	// Outages end, and bad events and refusing topics stay: all else must get through.
	s.calm, s.down, s.store.fair = true, false, modelShards
	for key := range s.open {
		s.finish(key, true)
	}
	if s.unlocked != nil {
		s.unlocked.committed = true
	}
	s.until("unaffected events arrive", func() bool {
		for key, sequences := range s.undelivered {
			if len(sequences) > 0 && !s.refusing[key.Topic] && s.flaws[sequences[0]] == sound {
				return false
			}
		}
		return true
	})
	clear(s.flaws)
	clear(s.refusing)
	s.until("the table is empty", func() bool {
		s.retryDead()
		return len(s.store.rows)+len(s.store.holds)+len(s.events) == 0
	})
	require.Zero(s, s.bytes)
	require.Empty(s, s.keys)
	for _, sequences := range s.undelivered {
		require.Empty(s, sequences, "recorded without being delivered")
	}
}

func (s *simulation) until(what string, condition func() bool) {
	for range 100_000 {
		if condition() {
			return
		}
		s.step()
	}
	s.Fatalf("stalled before %s; undelivered: %v", what, s.undelivered)
}

func (s *simulation) step() {
	_, err := s.reader.step(s.Context())
	require.NoError(s, err)
	s.interleave()
	if len(s.events) > s.sizes.buffer || s.bytes > s.config.MaxBufferBytes+largestModelEvent {
		s.Fatalf("the buffer holds %d events and %d bytes", len(s.events), s.bytes)
	}
	for _, e := range s.events {
		if !s.store.owned.Has(e.Shard) {
			s.Fatalf("shard %d was handed over before event %d was recorded", e.Shard, e.Sequence)
		}
	}
}

func (s *simulation) interleave() {
	for s.random.IntN(4) > 0 {
		switch roll := s.random.IntN(100); {
		case roll < 40:
			s.send(s.random.IntN(senders))
		case roll < 60:
			s.record()
		case roll < 75:
			time.Sleep(time.Duration(s.random.IntN(100)) * time.Millisecond)
		case s.calm:
		case roll < 94:
			s.write()
		default:
			s.disturb()
		}
	}
}

func (s *simulation) randomKey() driver.Key {
	const skewed = "aaaaaabcdefghijk"
	return driver.Key{Topic: fmt.Sprint("topic", s.random.IntN(3)), AggregateID: string(skewed[s.random.IntN(len(skewed))])}
}

// write opens or ends a transaction. Like real writers, only one at a time has a key.
func (s *simulation) write() {
	key := s.randomKey()
	if s.random.IntN(10) == 0 {
		s.writeUnlocked(key)
		return
	}
	if s.open[key] == nil {
		for range 1 + s.random.IntN(4) {
			s.store.drawn++
			row := &modelRow{Record: driver.Record{Ref: driver.Ref{Sequence: s.store.drawn}, Key: key, Shard: modelShard(key), Size: 20}}
			if s.random.IntN(10) == 0 {
				row.Size = largestModelEvent
			}
			if s.random.IntN(40) == 0 {
				s.flaws[row.Sequence] = flaw(1 + s.random.IntN(4))
			}
			// Without a ping, nothing can tell this one from an outage.
			if s.flaws[row.Sequence] == looksLikeOutage && !s.canPing {
				s.flaws[row.Sequence] = refusedForNow
			}
			s.store.rows, s.open[key] = append(s.store.rows, row), append(s.open[key], row)
		}
		if s.random.IntN(8) == 0 {
			return
		}
	}
	s.finish(key, s.random.IntN(10) > 0)
}

// writeUnlocked is a writer that takes no lock. Its event has no place in the order, but must arrive.
func (s *simulation) writeUnlocked(key driver.Key) {
	if s.unlocked != nil {
		if s.random.IntN(3) == 0 {
			s.unlocked.committed, s.unlocked = true, nil
		}
		return
	}
	key.AggregateID = "a" // The busiest, which is the most often held.
	s.store.drawn++
	s.unlocked = &modelRow{Record: driver.Record{Ref: driver.Ref{Sequence: s.store.drawn}, Key: key, Shard: modelShard(key), Size: 20}}
	s.store.rows, s.mayRepeat[s.store.drawn] = append(s.store.rows, s.unlocked), true
}

func (s *simulation) finish(key driver.Key, commit bool) {
	for _, row := range s.open[key] {
		if row.committed = commit; commit {
			s.undelivered[key] = append(s.undelivered[key], row.Sequence)
		} else {
			s.store.remove(row.Sequence)
		}
	}
	delete(s.open, key)
}

func (s *simulation) disturb() {
	key := s.randomKey()
	switch s.random.IntN(8) {
	case 0:
		s.down = s.random.IntN(5) == 0
	case 1, 2:
		s.refusing[key.Topic] = s.random.IntN(3) == 0
	case 3:
		s.store.fair = min(modelShards, 1+s.random.IntN(2*modelShards))
	case 4:
		s.retryDead()
	case 5:
		s.hurry()
		s.store.span = 1 + s.random.Int64N(40) // A read of held keys has timed out.
	default:
		// Another relay catches up on a key of its own, and releases it.
		if at, held := s.store.holds[key]; held && !at.IsZero() && !s.store.owned.Has(modelShard(key)) {
			delete(s.store.holds, key)
		}
	}
}

// retryDead is an operator who mends the dead letters and has them sent again.
func (s *simulation) retryDead() {
	for _, row := range s.store.rows {
		if row.dead {
			time.Sleep(time.Microsecond) // Each change to a hold has a time of its own.
			row.dead, s.store.holds[row.Key] = false, time.Now()
			delete(s.flaws, row.Sequence)
		}
	}
}

func (s *simulation) checkBlame(row *modelRow, failure *driver.Failure) {
	if failure.SpendsAttempt && !s.guilty[row.Sequence] {
		s.Fatalf("event %d was blamed for %q", row.Sequence, failure.Reason)
	}
	if failure.Dead && failure.LetPass {
		// It loses its place in the order, but must still leave the table in the end.
		s.undelivered[row.Key] = slices.DeleteFunc(s.undelivered[row.Key], func(sequence int64) bool { return sequence == row.Sequence })
		s.mayRepeat[row.Sequence] = true
	}
}

func (s *simulation) send(sender int) {
	b := s.inFlight[sender]
	if b == nil {
		s.inFlight[sender], _ = s.nextBatch(time.Now())
		return
	}
	s.inFlight[sender] = nil
	outcomes, broker := s.deliver(b), brokerUp
	if s.down {
		broker = brokerDown
	}
	if !s.canPing || !slices.ContainsFunc(outcomes, func(err error) bool { return classify(err).mayBeOutage() }) {
		broker = healthUnknown
	}
	b.timedOut = !s.calm && s.random.IntN(4) == 0
	s.report(b, outcomes, broker, time.Now())
}

func (s *simulation) deliver(b *batch) []error {
	lostReply := !s.calm && s.random.IntN(15) == 0
	cut := s.down || slices.ContainsFunc(b.events, func(e *event) bool { return s.flaws[e.Sequence] == looksLikeOutage })
	outcomes := make([]error, len(b.events))
	failed := map[driver.Key]bool{}
	for i, e := range b.events {
		switch flaw := s.flaws[e.Sequence]; {
		case cut:
			outcomes[i] = transports.ErrUnavailable
		case failed[e.Key] && s.keepsOrder:
			outcomes[i] = transports.ErrNotSent
		case s.refusing[e.Topic] || !s.calm && s.random.IntN(60) == 0:
			outcomes[i] = transports.ErrTopicRefused
		case flaw != sound:
			outcomes[i], s.guilty[e.Sequence] = flawOutcomes[flaw], flaw != leaderless
		default:
			s.land(e)
			s.mayRepeat[e.Sequence] = lostReply
		}
		failed[e.Key] = outcomes[i] != nil
		if lostReply {
			outcomes[i] = transports.ErrUnavailable
		}
	}
	return outcomes
}

func (s *simulation) land(e *event) {
	switch owed := s.undelivered[e.Key]; {
	case len(owed) > 0 && owed[0] == e.Sequence:
		s.undelivered[e.Key] = owed[1:]
	case slices.Contains(owed, e.Sequence):
		s.Fatalf("event %d of %v overtook %d", e.Sequence, e.Key, owed[0])
	case !s.mayRepeat[e.Sequence]:
		s.Fatalf("event %d was sent again though its acknowledgement arrived", e.Sequence)
	}
}

// record deletes rows in one step, and learns of it in another.
func (s *simulation) record() {
	recording := &s.withRecorder[s.random.IntN(recorders)]
	if *recording != nil {
		s.recorded(*recording)
		*recording = nil
		return
	}
	*recording, _ = s.takeAcknowledged(time.Now())
	for _, ref := range *recording {
		s.store.remove(ref.Sequence)
	}
}

// The simulation seldom finds this one.
func TestADrainingKeysFloorWaitsForOpenWriters(t *testing.T) {
	s, key := newSimulation(t, 1), driver.Key{Topic: "t", AggregateID: "a"}
	s.drain([]driver.HeldKey{{Key: key}}, time.Now())
	s.admitKeys(s.planKeyScan(), driver.Page{Floor: 6, Through: []int64{driver.EndOfTable}, Records: []driver.Record{
		{Key: key, Ref: driver.Ref{Sequence: 5}}, {Key: key, Ref: driver.Ref{Sequence: 8}},
	}}, time.Now())
	s.acknowledge(s.keys[key], 2)
	require.Equal(t, []int64{6}, s.planKeyScan().Floors, "7 may yet be committed")
}

// Nor does it often find this one.
func TestARewindReachesADrainingKey(t *testing.T) {
	s, key := newSimulation(t, 1), driver.Key{Topic: "t", AggregateID: "a"}
	s.drain([]driver.HeldKey{{Key: key}}, time.Now())
	s.admitKeys(s.planKeyScan(), driver.Page{Floor: 90, Through: []int64{50}}, time.Now())
	require.Equal(t, []int64{50}, s.planKeyScan().Floors)
	s.lowerFloors(7)
	require.Equal(t, []int64{7}, s.planKeyScan().Floors)
}
