// Package scenario holds the conformance suite's scenarios, and runs them on a rig: a test
// bed with a scratch outbox and topics of its own.
//
// A scenario is a background workload and an action. The action usually injects a fault, but some only
// do what is awkward and legal, such as committing late. [Run] starts writers, relays and a consumer, performs
// the action while events are flowing, waits for delivery, and has the recorded history judged.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/proxy"
)

// ErrNotRun is wrapped by the error of a scenario that cannot be run on its target, which is
// the broker under test and the faults that the caller can inject.
var ErrNotRun = errors.New("not run")

// action makes something happen, checks that it has taken effect, and undoes it. The check keeps a scenario
// from passing because its fault missed.
type action func(*runner, context.Context) error

// Scenario is a workload, and what happens to it.
type Scenario struct {
	Name string
	// Exclusive is set if the scenario disturbs a whole server, so that no other may run beside it.
	Exclusive bool
	// Times is how often the action is performed.
	Times int
	// AtEffects runs concurrent consumers through an inbox, and judges what their handlers commit. No
	// fault then excuses a duplicate. It needs Broker.OpenConcurrentSubscriber.
	AtEffects bool

	action action
	// faultless means that the action gives no excuse for a duplicate or a failed write, so either is a violation.
	faultless bool
	// backlog starts the relays only once all events are written, and the consumer only once they are published.
	backlog bool
	// idle leaves out the background writers.
	idle bool
	// topics, keys and skew shape the background workload. The defaults are 1 topic, 200 keys
	// and a skew of 0. Skew is the share of events that go to one hot key.
	topics, keys int
	skew         float64
	// needs names an optional part of the target that the action uses, and has reports whether a target has that part.
	needs string
	has   func(target.Broker, target.Faults) bool
}

func (s Scenario) checkNeeds(broker target.Broker, faults target.Faults) error {
	if s.has != nil && !s.has(broker, faults) {
		return fmt.Errorf("%w: it needs %s", ErrNotRun, s.needs)
	}
	return nil
}

func canKillBroker(_ target.Broker, faults target.Faults) bool { return faults.KillBroker != nil }

// All returns the scenarios that the suite reports on for every target.
func All() []Scenario {
	return []Scenario{
		{Name: "concurrent writers", Times: 2, action: (*runner).commitLate, faultless: true, keys: 20},
		{Name: "hot key", Times: 1, action: (*runner).writeToHotKey, faultless: true, backlog: true, skew: 0.8},
		{Name: "relays join and leave", Times: 3, action: (*runner).replaceRelay, faultless: true},
		{Name: "relay killed", Times: 2, action: (*runner).killRelay},
		{Name: "relay frozen", Times: 1, action: (*runner).freezeRelay},
		{Name: "crash between acknowledgements", Times: 1, action: (*runner).crashBetweenAcknowledgements},
		{Name: "partly accepted batch", Times: 1, action: (*runner).failBatchesPartly},
		{Name: "broker connections cut", Times: 2, action: failBrokerNetwork(proxy.Cut)},
		{Name: "broker connections stalled", Times: 1, action: failBrokerNetwork(proxy.Stall)},
		{Name: "broker replies lost", Times: 1, action: failBrokerNetwork(proxy.LoseReplies)},
		{Name: "lone event in an outage", Times: 1, action: (*runner).writeInOutage, idle: true},
		{Name: "database connections cut", Times: 1, action: failDatabaseNetwork(proxy.Cut)},
		{Name: "database connections stalled", Times: 1, action: failDatabaseNetwork(proxy.Stall)},
		{Name: "database replies lost", Times: 1, action: failDatabaseNetwork(proxy.LoseReplies)},
		{Name: "consumer restarts", Times: 2, action: (*runner).restartConsumer},
		{
			Name: "poison event", Times: 1, action: (*runner).writePoison,
			needs: "Broker.Poison", has: func(b target.Broker, _ target.Faults) bool { return b.Poison != nil },
		},
		{
			Name: "database killed", Exclusive: true, Times: 1, action: (*runner).killDatabase,
			needs: "Faults.KillDatabase", has: func(_ target.Broker, f target.Faults) bool { return f.KillDatabase != nil },
		},
		{
			Name: "broker killed", Exclusive: true, Times: 1, action: (*runner).killBroker,
			needs: "Faults.KillBroker", has: canKillBroker,
		},
		{
			Name: "leader killed", Exclusive: true, Times: 3, action: (*runner).killLeader,
			needs: "Faults.KillLeader", has: func(_ target.Broker, f target.Faults) bool { return f.KillLeader != nil },
		},
	}
}

// OfStandby returns the scenarios for a database with a standby, or none if the target has no way to promote one.
// They are left out instead of being reported as not run, since users' tests may fail on any result that is not run.
func OfStandby(faults target.Faults) []Scenario {
	if faults.SwitchDatabase == nil {
		return nil
	}
	return []Scenario{{Name: "database switched over", Exclusive: true, Times: 1, action: (*runner).switchDatabase}}
}

// Named returns the scenario of that name from [All], [OfWAL] or [OfConcurrentConsumers]. It panics if there is none.
func Named(name string) Scenario {
	for _, s := range slices.Concat(All(), OfWAL(), concurrentScenarios()) {
		if s.Name == name {
			return s
		}
	}
	panic("there is no scenario " + name)
}

// Mix returns a scenario that injects a number of faults. It goes through every fault that
// the target allows in random order, and then starts again. It calls report with each
// fault's name, and with nil if the fault was injected or else the reason why it was not.
func Mix(times int, report func(name string, notRun error)) Scenario {
	var round []Scenario
	injectNext := func(r *runner, ctx context.Context) error {
		for {
			if len(round) == 0 {
				round = r.shuffledFaults()
			}
			next := round[0]
			round = round[1:]
			err := next.checkNeeds(r.Broker, r.faults)
			if err == nil {
				err = next.action(r, ctx)
			}
			if err != nil && !errors.Is(err, ErrNotRun) {
				return fmt.Errorf("in the fault %s: %w", next.Name, err)
			}
			report(next.Name, err)
			if err == nil {
				// A round holds only faults. So that the actions which inject none are run too, one of them follows each fault.
				faultless := []action{(*runner).commitLate, (*runner).writeToHotKey, (*runner).replaceRelay}
				return faultless[r.random.IntN(len(faultless))](r, ctx)
			}
		}
	}
	return Scenario{Name: "random mix", Exclusive: true, Times: times, action: injectNext, topics: 8, keys: 2000, skew: 0.002}
}

// shuffledFaults returns one round of a mix: the scenarios that inject a fault under load, in random order.
func (r *runner) shuffledFaults() []Scenario {
	round := slices.DeleteFunc(All(), func(s Scenario) bool { return s.faultless || s.idle })
	round = append(round, OfStandby(r.faults)...)
	if r.atEffects {
		// Only a consumer without an inbox can be made to nack.
		round = slices.DeleteFunc(round, func(s Scenario) bool { return s.Name == "consumer restarts" })
		round = append(round, OfConcurrentConsumers(r.Broker, r.faults)...)
	}
	if r.WAL != nil {
		round = append(round, Named("slot killed"), Named("slot creation delayed"))
	}
	r.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
	return round
}
