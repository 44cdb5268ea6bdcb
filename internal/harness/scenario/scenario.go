// Package scenario holds the conformance suite's scenarios, and plays them on a rig.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/proxy"
)

// ErrNotRun is wrapped by the error of a scenario that cannot be played on its target.
var ErrNotRun = errors.New("not run")

// strike makes something happen, sees that it has, and ends it.
type strike func(*stage, context.Context) error

// Scenario is a workload, and what happens to it.
type Scenario struct {
	Name string
	// Alone is set if it kills a server, which other scenarios share.
	Alone bool
	// Times is how often it strikes.
	Times int

	strike strike
	// calm means that nothing fails, so duplicates are violations.
	calm bool
	// backlog keeps the relays, and then the consumer, from starting until their input is complete.
	backlog bool
	// idle has no writers but the strike's own.
	idle         bool
	topics, keys int
	skew         float64
	// needs names what the target must provide for it, and has tells whether it does.
	needs string
	has   func(target.Broker, target.Faults) bool
}

func (s Scenario) checkNeeds(broker target.Broker, faults target.Faults) error {
	if s.has != nil && !s.has(broker, faults) {
		return fmt.Errorf("%w: it needs %s", ErrNotRun, s.needs)
	}
	return nil
}

// All returns the suite.
func All() []Scenario {
	return []Scenario{
		{Name: "concurrent writers", Times: 2, strike: (*stage).commitLate, calm: true, keys: 20},
		{Name: "hot key", Times: 1, strike: (*stage).floodKey, calm: true, backlog: true, skew: 0.8},
		{Name: "relays join and leave", Times: 3, strike: (*stage).replaceRelay, calm: true},
		{Name: "relay killed", Times: 2, strike: (*stage).killRelay},
		{Name: "relay frozen", Times: 1, strike: (*stage).freezeRelay},
		{Name: "crash between acknowledgements", Times: 1, strike: (*stage).crashBetweenAcknowledgements},
		{Name: "partly accepted batch", Times: 1, strike: (*stage).splitBatches},
		{Name: "broker connections cut", Times: 2, strike: failBrokerNetwork(proxy.Cut)},
		{Name: "broker connections stalled", Times: 1, strike: failBrokerNetwork(proxy.Stall)},
		{Name: "broker replies lost", Times: 1, strike: failBrokerNetwork(proxy.LoseReplies)},
		{Name: "lone event in an outage", Times: 1, strike: (*stage).writeInOutage, idle: true},
		{Name: "database connections cut", Times: 1, strike: failDatabaseNetwork(proxy.Cut)},
		{Name: "database connections stalled", Times: 1, strike: failDatabaseNetwork(proxy.Stall)},
		{Name: "database replies lost", Times: 1, strike: failDatabaseNetwork(proxy.LoseReplies)},
		{Name: "consumer restarts", Times: 2, strike: (*stage).restartConsumer},
		{
			Name: "poison event", Times: 1, strike: (*stage).poison,
			needs: "Broker.Poison", has: func(b target.Broker, _ target.Faults) bool { return b.Poison != nil },
		},
		{
			Name: "database killed", Alone: true, Times: 1, strike: (*stage).killDatabase,
			needs: "Faults.KillDatabase", has: func(_ target.Broker, f target.Faults) bool { return f.KillDatabase != nil },
		},
		{
			Name: "broker killed", Alone: true, Times: 1, strike: (*stage).killBroker,
			needs: "Faults.KillBroker", has: func(_ target.Broker, f target.Faults) bool { return f.KillBroker != nil },
		},
		{
			Name: "leader killed", Alone: true, Times: 3, strike: (*stage).killLeader,
			needs: "Faults.KillLeader", has: func(_ target.Broker, f target.Faults) bool { return f.KillLeader != nil },
		},
	}
}

// OfStandby returns the scenarios for a database with a standby, or none if the target has no way
// to promote one. They are left out, not reported as not run, since callers insist on the rest of [All].
func OfStandby(faults target.Faults) []Scenario {
	if faults.SwitchDatabase == nil {
		return nil
	}
	return []Scenario{{Name: "database switched over", Alone: true, Times: 1, strike: (*stage).switchDatabase}}
}

// Named returns one of [All] or [OfWAL]. It panics if there is none.
func Named(name string) Scenario {
	for _, s := range append(All(), OfWAL()...) {
		if s.Name == name {
			return s
		}
	}
	panic("there is no scenario " + name)
}

// Mix returns a scenario that strikes with every fault that the target allows, in rounds of
// random order. It reports each: with nil if it struck, and otherwise with why it was not run.
func Mix(times int, report func(name string, notRun error)) Scenario {
	var round []Scenario
	return Scenario{Name: "random mix", Alone: true, Times: times, topics: 8, keys: 2000, skew: 0.002, strike: func(s *stage, ctx context.Context) error {
		for {
			if len(round) == 0 {
				round = slices.DeleteFunc(All(), func(s Scenario) bool { return s.calm || s.idle })
				round = append(round, OfStandby(s.faults)...)
				if s.WAL != nil {
					round = append(round, Named("slot killed"), Named("slot creation delayed"))
				}
				s.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
			}
			next := round[0]
			round = round[1:]
			err := next.checkNeeds(s.Broker, s.faults)
			if err == nil {
				err = next.strike(s, ctx)
			}
			if err != nil && !errors.Is(err, ErrNotRun) {
				return fmt.Errorf("in the fault %s: %w", next.Name, err)
			}
			if report(next.Name, err); err == nil {
				// What is no fault goes on beside those that are.
				return []strike{(*stage).commitLate, (*stage).floodKey, (*stage).replaceRelay}[s.random.IntN(3)](s, ctx)
			}
		}
	}}
}
