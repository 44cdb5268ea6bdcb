package forwarder

// The simulation runs real forwarders, from Run down, against a model store and a model broker, among writers, an
// operator and faults. One seed decides every choice: which goroutine goes next, how much time passes on the fake clock,
// the jitter of each backoff, and what fails. To see what happened in a seed that fails:
//
//	go test ./forwarder -run 'Interleaving/seed_17$' -seeds 18 -history

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

var (
	seeds       = flag.Uint64("seeds", defaultSeeds, "how many random histories the simulation runs")
	showHistory = flag.Bool("history", false, "print each of the simulation's calls")
)

const (
	defaultSeeds      = 30
	modelLease        = 3 * time.Second
	largestModelEvent = 400
	// stormySteps is how long writers write and faults strike, before the relays are left to finish.
	stormySteps = 10_000
)

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	var mu sync.Mutex
	struck, histories := map[string]bool{}, 0
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			var trace io.Writer
			if *showHistory {
				trace = t.Output()
			}
			faults := simulate(t, seed, trace)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(struck, faults)
			histories++
		})
	}
	t.Cleanup(func() {
		if histories >= defaultSeeds {
			require.Empty(t, slices.DeleteFunc(everyFault(), func(fault string) bool { return struck[fault] }), "these never struck")
		}
	})
}

func TestASeedGivesTheSameHistoryTwice(t *testing.T) {
	history := func(seed uint64) []string {
		var trace strings.Builder
		simulate(t, seed, &trace)
		return strings.Split(trace.String(), "\n")
	}
	var previous []string
	for seed := range uint64(2) {
		first, second := history(seed), history(seed)
		for i := range min(len(first), len(second)) {
			require.Equal(t, first[i], second[i], "seed %d, line %d", seed, i)
		}
		require.Len(t, second, len(first))
		require.False(t, slices.Equal(previous, first), "another seed must give another history")
		previous = first
	}
}

// everyFault lists what must happen in some history, or else the simulation has stopped testing it.
func everyFault() []string {
	faults := []string{
		"Acknowledge meets a locked row", "Hold meets a locked row", "Scan is slow", "a batch times out", "a floor is rewound",
		"a lease expires", "the database restarts", "a relay crashes", "a relay stops", "a former owner publishes",
		"a relay publishes while another has lost its lease", "a relay joins again after losing its lease",
	}
	for name := range strings.FieldsSeq(
		"Join Acknowledge Prune Listen Renew Extend HandOver Report Leave Scan ScanKeys Hold DueKeys Release") {
		faults = append(faults, name+" "+string(failsBefore), name+" "+string(failsAfter))
	}
	for _, name := range mayLandLate {
		faults = append(faults, name+" took effect late")
	}
	return faults
}

type simulation struct {
	t      *testing.T
	random *rand.Rand
	config Config
	store  *modelStore
	broker *modelBroker
	relays []*modelRelay
	// started counts the relays so far, to name them.
	started int

	// writePercent is the share of the steps that go to writers.
	writePercent int
	// storeFaultOdds is n if one store call in n fails, or 0 if none does.
	storeFaultOdds int
	// hasSlowOutlet sends two of the topics one event at a time, and apart from the third.
	hasSlowOutlet bool
	// isCalm is set once nothing more is written and no new fault strikes.
	isCalm bool
	// open holds the rows of each key's open transaction. unordered is that of a writer who takes no lock on its key.
	open      map[driver.Key][]*modelRow
	unordered *modelRow

	trace   io.Writer
	began   time.Time
	struck  map[string]bool
	failure string
}

// modelRelay is a process that runs a real forwarder.
type modelRelay struct {
	process
	name        string
	forwarder   *Forwarder
	stop        context.CancelFunc
	session     *modelSession
	frozenUntil time.Time
}

// simulate runs one history, writes it to trace unless that is nil, and returns the faults that struck.
func simulate(t *testing.T, seed uint64, trace io.Writer) (struck map[string]bool) {
	t.Helper()
	struck = map[string]bool{}
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := &simulation{
			t: t, random: random, trace: trace, began: time.Now(), struck: struck, open: map[driver.Key][]*modelRow{},
			writePercent: 1 + random.IntN(5), storeFaultOdds: []int{0, 15, 40, 100}[random.IntN(4)],
			hasSlowOutlet: seed%8 > 4,
			store:         &modelStore{holds: map[driver.Key]time.Time{}, maxUnsettled: 2 << (seed % 11), span: 1},
			broker: &modelBroker{
				keepsOrder: seed%3 == 0, canPing: seed%4 < 3, refusing: map[string]bool{}, owed: map[driver.Key][]*modelRow{},
			},
			config: Config{
				Topics:         map[string]TopicConfig{"topic1": {Weight: int(seed % 5)}, "topic2": {LetPass: seed%7 < 2}},
				MaxBufferBytes: 2048, MaxAttempts: 2, LeaseDuration: modelLease, PublishTimeout: time.Second,
				Retention: 8 * time.Second, Logger: slog.New(slog.DiscardHandler),
			},
		}
		if trace != nil {
			s.config.Logger = slog.New(slog.NewTextHandler(trace, nil))
		}
		defer func() {
			for _, relay := range s.relays {
				relay.kill()
			}
		}()
		s.run()
	})
	return struck
}

func (s *simulation) run() {
	s.startRelay()
	for range stormySteps {
		s.step()
	}

	// Outages end, and bad events and refusing topics stay: all else must get through.
	s.isCalm = true
	s.broker.isDown = false
	s.startRelay()
	for _, key := range slices.SortedFunc(maps.Keys(s.open), compareKeys) {
		s.finish(key, true)
	}
	if s.unordered != nil {
		s.unordered.committed = true
	}
	s.until("unaffected events arrive", func() bool {
		for key, owed := range s.broker.owed {
			if len(owed) > 0 && !s.broker.refusing[key.Topic] && owed[0].flaw == sound {
				return false
			}
		}
		return true
	})

	for _, row := range s.store.written {
		row.flaw = sound
	}
	clear(s.broker.refusing)
	s.until("the table and the buffers are empty", func() bool {
		s.retryDead()
		return len(s.store.rows)+len(s.store.holds) == 0 && !slices.ContainsFunc(s.relays, (*modelRelay).hasEvents)
	})
	for _, relay := range s.relays {
		if term := relay.forwarder.lastRenewed.Load(); term != nil {
			require.Zero(s.t, term.planner.buffer.bytes)
			require.Empty(s.t, term.planner.buffer.keys)
			for _, o := range term.planner.outlets.all {
				require.Zero(s.t, o.allowance.events+o.allowance.bytes)
			}
		}
		relay.stop()
	}
	s.until("the relays stop", func() bool { return len(s.relays) == 0 })
	for _, row := range s.store.written {
		require.Equal(s.t, row.committed, row.delivered, "event %d", row.Sequence)
	}
}

func (r *modelRelay) hasEvents() bool {
	term := r.forwarder.lastRenewed.Load()
	return term != nil && len(term.planner.buffer.events) > 0
}

func (s *simulation) until(what string, condition func() bool) {
	for range 10_000 {
		if condition() {
			return
		}
		for range 20 {
			s.step()
		}
	}
	s.t.Fatalf("stalled before %s, with %d rows and %d holds left", what, len(s.store.rows), len(s.store.holds))
}

func (s *simulation) step() {
	switch roll := s.random.IntN(100); {
	case roll < 4:
		s.passTime()
	case roll < 8 && len(s.store.lateWrites) > 0:
		i := s.random.IntN(len(s.store.lateWrites))
		s.store.lateWrites[i]()
		s.store.lateWrites = slices.Delete(s.store.lateWrites, i, i+1)
	case roll >= 100-s.writePercent && !s.isCalm:
		s.write()
	case roll >= 98-s.writePercent && !s.isCalm:
		s.disturb()
	case !s.runTask():
		s.passTime()
	}
	if s.failure != "" {
		s.t.Fatal(s.failure)
	}
}

func (s *simulation) passTime() {
	time.Sleep(s.upTo(60 * time.Millisecond))
	synctest.Wait() // Deadlines that fall on this very instant must have fired too.
}

// runTask lets one goroutine of one relay go on, and returns false if all are waiting.
func (s *simulation) runTask() bool {
	var relay *modelRelay
	var next *task
	now, candidates := time.Now(), 0
	for _, r := range s.relays {
		for _, t := range r.tasks {
			if now.Before(r.frozenUntil) || !t.canRun(now) {
				continue
			}
			if candidates++; s.random.IntN(candidates) == 0 {
				relay, next = r, t
			}
		}
	}
	if next == nil {
		return false
	}
	relay.run(next)
	s.checkBuffer(relay)
	s.forgetEndedRelays()
	return true
}

func (s *simulation) forgetEndedRelays() {
	s.relays = slices.DeleteFunc(s.relays, func(r *modelRelay) bool { return len(r.tasks) == 0 })
}

func (s *simulation) checkBuffer(relay *modelRelay) {
	term := relay.forwarder.lastRenewed.Load()
	if term == nil {
		return
	}
	buffer := &term.planner.buffer
	if len(buffer.events) > relay.forwarder.sizes.buffer || buffer.bytes > s.config.MaxBufferBytes+largestModelEvent {
		s.failf("the buffer holds %d events and %d bytes", len(buffer.events), buffer.bytes)
	}
	for _, o := range term.planner.outlets.all {
		if a := o.allowance; a.maxEvents > 0 && a.events > a.maxEvents {
			s.failf("a slow outlet holds %d events", a.events)
		}
	}
	for _, e := range buffer.events {
		if !relay.session.isOver && !relay.session.owned.Has(e.Shard) {
			s.failf("shard %d was handed over before event %d was acknowledged", e.Shard, e.Sequence)
		}
	}
}

func (s *simulation) startRelay() {
	s.started++
	relay := &modelRelay{process: process{random: s.random}, name: fmt.Sprint("relay", s.started)}
	f, err := New(modelSource{s, relay}, modelTransport{s, relay, 0}, s.config)
	require.NoError(s.t, err)
	if s.hasSlowOutlet {
		batched, slow := modelTransport{s, relay, 0}, modelTransport{s, relay, 3}
		f.parts = transportParts{all: []transports.Transport{batched, slow}, of: func(topic string) transports.Transport {
			if topic == "topic2" {
				return batched
			}
			return slow
		}}
		f.log = newRelayLog(s.config.Logger, len(f.parts.all))
	}
	f.env = &relay.process
	f.sizes = sizes{batch: 5, buffer: 16, perKey: 2}
	ctx, stop := context.WithCancel(s.t.Context())
	relay.forwarder, relay.stop = f, stop
	relay.spawn(func() {
		if err := f.Run(ctx); err != nil {
			s.failf("%s gave up: %v", relay.name, err)
		}
	})
	s.relays = append(s.relays, relay)
}

func (s *simulation) randomKey() driver.Key {
	const skewed = "aaaaaabcdefghijk"
	return driver.Key{Topic: fmt.Sprint("topic", s.random.IntN(3)), AggregateID: string(skewed[s.random.IntN(len(skewed))])}
}

// write opens or ends a transaction. Like real writers, only one at a time has a key.
func (s *simulation) write() {
	key := s.randomKey()
	if s.chance(10) {
		s.writeUnordered(key)
		return
	}
	if s.open[key] == nil {
		for range 1 + s.random.IntN(4) {
			row := s.store.insert(key, 20)
			if s.chance(10) {
				row.Size = largestModelEvent
			}
			if s.chance(40) {
				row.flaw = flaw(1 + s.random.IntN(4))
			}
			if row.flaw == looksLikeOutage && !s.broker.canPing {
				row.flaw = refusedForNow // Without a ping, nothing could tell the event from an outage.
			}
			s.open[key] = append(s.open[key], row)
		}
		if s.chance(8) {
			return
		}
	}
	s.finish(key, !s.chance(10))
}

// writeUnordered is a writer that takes no lock on its key. Its event has no place in the order, but must arrive.
func (s *simulation) writeUnordered(key driver.Key) {
	switch {
	case s.unordered == nil:
		key.AggregateID = "a" // The busiest key is the most often held.
		s.unordered = s.store.insert(key, 20)
		s.broker.exempt(s.unordered)
	case s.chance(3):
		s.unordered.committed = true
		s.unordered = nil
	}
}

func (s *simulation) finish(key driver.Key, commit bool) {
	for _, row := range s.open[key] {
		s.tracef("writer ends %d of %v, committed: %t", row.Sequence, key, commit)
		row.committed = commit
		if commit {
			s.broker.owed[key] = append(s.broker.owed[key], row)
		} else {
			s.store.remove(row)
		}
	}
	delete(s.open, key)
	if s.chance(2) {
		s.store.notifications++
	}
}

func (s *simulation) disturb() {
	switch s.random.IntN(8) {
	case 0:
		s.broker.isDown = s.chance(5)
	case 1, 2:
		s.broker.refusing[s.randomKey().Topic] = s.chance(3)
	case 3:
		s.retryDead()
	case 4:
		s.store.span = 1 + s.random.Int64N(40) // A read of held keys has timed out.
	case 5:
		s.lockRows()
	default:
		s.disturbRelays()
	}
}

// lockRows is an operator whose open transaction has locked some of the events.
func (s *simulation) lockRows() {
	until := time.Now().Add(s.upTo(3 * time.Second))
	for _, row := range s.store.rows {
		if row.committed && s.chance(8) {
			row.lockedUntil = until
		}
	}
}

func (s *simulation) disturbRelays() {
	if len(s.relays) == 0 || len(s.relays) < 3 && s.chance(3*len(s.relays)) {
		s.startRelay()
		return
	}
	relay := s.relays[s.random.IntN(len(s.relays))]
	switch roll := s.random.IntN(20); {
	case roll < 3:
		s.strike("a relay freezes")
		relay.frozenUntil = time.Now().Add(s.upTo(2 * modelLease))
	case roll < 4:
		s.strike("the database restarts")
		for len(s.store.sessions) > 0 {
			s.store.end(s.store.sessions[0], false)
		}
	case len(s.relays) == 1:
	case roll < 6:
		s.strike("a relay crashes")
		relay.kill()
		s.forgetEndedRelays()
	case roll < 11:
		s.strike("a relay stops")
		relay.stop()
	}
}

// retryDead is an operator who mends the dead letters and has them sent again.
func (s *simulation) retryDead() {
	for _, row := range s.store.rows {
		if row.dead {
			row.dead, row.flaw = false, sound
			s.store.setHold(row.Key, 0)
		}
	}
}

// storeFault is how a call to the store goes wrong.
type storeFault string

const (
	noFault     storeFault = ""
	failsBefore storeFault = "fails before taking effect"
	failsAfter  storeFault = "fails after taking effect"
	landsLate   storeFault = "fails and may take effect later"
)

// mayLandLate lists the calls that can still take effect after they have returned an error.
var mayLandLate = []string{"HandOver", "Hold", "Release", "Acknowledge"}

func (s *simulation) drawFault(call string) storeFault {
	odds := s.storeFaultOdds
	switch call { // The rarer calls fail more often.
	case "Join", "Leave", "HandOver", "Extend", "Listen":
		odds = min(odds, 3)
	case "Hold", "Release", "Acknowledge", "Prune":
		odds /= 2
	}
	if odds == 0 || !s.chance(odds) {
		return noFault
	}
	faults := []storeFault{failsBefore, failsAfter}
	if slices.Contains(mayLandLate, call) {
		faults = append(faults, landsLate, landsLate)
	}
	fault := faults[s.random.IntN(len(faults))]
	s.strike(call + " " + string(fault))
	return fault
}

// chance is true one time in n, and never once the simulation is calm.
func (s *simulation) chance(n int) bool { return !s.isCalm && s.random.IntN(n) == 0 }

func (s *simulation) upTo(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

func (s *simulation) strike(fault string) {
	s.struck[fault] = true
	s.tracef("fault: %s", fault)
}

func (s *simulation) tracef(format string, args ...any) {
	if s.trace != nil {
		fmt.Fprintln(s.trace, time.Since(s.began), fmt.Sprintf(format, args...))
	}
}

// failf notes the first broken promise. The test fails at the end of the step, since a relay's task cannot end it.
func (s *simulation) failf(format string, args ...any) {
	if s.failure == "" {
		s.failure = fmt.Sprintf(format, args...)
	}
}
