// Package conformance proves the outbox's promises on a transport and a broker of your
// choice. Call [Run] from a test.
//
// Each scenario runs writers, relays and a consumer in tables and topics of its own, injects a fault, checks
// that the fault took effect, and has package history judge the record of what was written and delivered.
package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/store/wal"
)

// Config says what to test. Broker is required, and either DatabaseURL or Database.
type Config struct {
	// DatabaseURL is a PostgreSQL database in which the user may create schemas, with no pooler in between.
	DatabaseURL string
	// Database is MySQL, MariaDB or SQLite instead.
	Database *Database
	Broker   target.Broker
	Faults   target.Faults
	// WAL has the relays read the write-ahead log, and adds the scenarios about that. Each
	// scenario then needs a replication slot, and one of them writes 40 MB to the log.
	WAL bool
	// SoakAtEffects has [Soak] run concurrent consumers through an inbox, and judge what their handlers commit: each
	// event's effect must be there exactly once, and in its key's order. It needs Broker.OpenConcurrentSubscriber.
	SoakAtEffects bool
	// Seed decides the workload and the order of faults, though not their timing. By default it is random.
	Seed uint64
	// Events is the least number of events that a scenario commits. The default is 500.
	Events int
	// Topics is how many topics a scenario spreads its keys over, each with its own subscriber.
	// The default is 1, and 8 in [Soak]. More topics help a broker whose subscriber is slow.
	Topics int
	// Relays is how many relays run at once. The default is 2.
	Relays int
	// Parallel is how many scenarios run at once, each on up to 40 database connections. The
	// default is 2. A scenario that kills a server runs alone.
	Parallel int
	// Patience is how long to wait when nothing moves, before failing. The default is a minute.
	Patience time.Duration
}

// Status is how a scenario ended.
type Status string

// The ways in which a scenario can end.
const (
	Passed Status = "passed"
	Failed Status = "failed"
	// NotRun means that Config.Broker or Config.Faults lacks something that the scenario needs, or that the
	// test's flags left the scenario out. It proves nothing. The subtest is skipped, and does not fail.
	NotRun Status = "not run"
)

// Result is how one scenario went.
type Result struct {
	Scenario string
	Status   Status
	// Reason says why the scenario failed or was not run.
	Reason  string
	Verdict history.Verdict
	// Struck counts how often [Soak] injected each fault, by name. A fault that could not be run has 0.
	Struck map[string]int
}

// Run runs every scenario as a subtest, and logs and returns their results.
func Run(t *testing.T, config Config) []Result {
	t.Helper()
	resolved, err := config.resolve()
	if err != nil {
		t.Fatal(err)
	}
	scenarios := append(scenario.All(), scenario.OfStandby(config.Faults)...)
	if config.WAL {
		scenarios = append(scenarios, scenario.OfWAL()...)
	}
	scenarios = append(scenarios, scenario.OfConcurrentConsumers(config.Broker, config.Faults)...)
	results := make([]Result, len(scenarios))
	var running errgroup.Group
	running.SetLimit(cmp.Or(config.Parallel, 2))
	for i, s := range slices.Backward(scenarios) { // The last take longest, so the others run beside them.
		if !s.Exclusive {
			running.Go(func() error {
				results[i] = runSubtest(t, resolved, s)
				return nil
			})
		}
	}
	_ = running.Wait() // Failures go to the subtests.
	for i, s := range scenarios {
		if s.Exclusive {
			results[i] = runSubtest(t, resolved, s)
		}
	}
	counts := map[Status]int{}
	for _, result := range results {
		counts[result.Status]++
		if result.Status == NotRun {
			t.Logf("%s: %s", result.Scenario, result.Reason)
		}
	}
	t.Logf("%d passed, %d failed, %d not run; seed %d", counts[Passed], counts[Failed], counts[NotRun], resolved.Seed)
	return results
}

// Soak runs one long scenario, as a subtest. Config.Events events are written while the given number of faults strike one
// after another, in a random mix of all that Config.Broker and Config.Faults allow. It logs how often each was injected.
func Soak(t *testing.T, config Config, faults int) Result {
	t.Helper()
	resolved, err := config.resolve()
	if err := cmp.Or(err, settings.AtLeast("the number of faults", faults, 1)); err != nil {
		t.Fatal(err)
	}
	struck := map[string]int{}
	total := 0
	began := time.Now()
	mix := scenario.Mix(faults, func(name string, notRun error) {
		if notRun != nil {
			struck[name] += 0 // This puts the name in the map, and keeps any count that it has.
			t.Logf("%s: %v", name, notRun)
			return
		}
		struck[name]++
		total++
		t.Logf("%v: fault %d of %d, %s", time.Since(began).Round(time.Second), total, faults, name)
	})
	mix.AtEffects = config.SoakAtEffects
	result := runSubtest(t, resolved, mix)
	result.Struck = struck
	for _, name := range slices.Sorted(maps.Keys(struck)) {
		t.Logf("%d times: %s", struck[name], name)
	}
	return result
}

func runSubtest(t *testing.T, config scenario.Config, s scenario.Scenario) Result {
	t.Helper()
	result := Result{Scenario: s.Name, Status: NotRun, Reason: "not run: the test's flags left it out"}
	t.Run(s.Name, func(t *testing.T) {
		var err error
		result.Verdict, err = scenario.Run(t.Context(), config, s)
		switch {
		case errors.Is(err, scenario.ErrNotRun):
			result.Reason = err.Error()
			t.Skip(result.Reason)
		case err != nil:
			result.Status, result.Reason = Failed, fmt.Sprintf("seed %d: %v", config.Seed, err)
			t.Error(result.Reason)
		default:
			result.Status, result.Reason = Passed, ""
			t.Logf("%d events, %d duplicates; seed %d", result.Verdict.Committed, result.Verdict.Duplicates, config.Seed)
		}
	})
	return result
}

// resolve checks the settings and fills in their defaults, without connecting.
func (c Config) resolve() (scenario.Config, error) {
	resolved := scenario.Config{
		Rig:    rig.Config{Broker: c.Broker, Topics: c.Topics, Patience: cmp.Or(c.Patience, time.Minute)},
		Faults: c.Faults,
		Seed:   cmp.Or(c.Seed, rand.Uint64()), //nolint:gosec // The seed is no secret.
		Events: cmp.Or(c.Events, 500),
		Relays: cmp.Or(c.Relays, 2),
	}
	if c.Broker.Open == nil || c.Broker.OpenSubscriber == nil || c.Broker.CreateTopic == nil {
		return resolved, errors.New(
			"conformance: Broker needs Open, OpenSubscriber and CreateTopic; target.FromURL gives a built-in one")
	}
	if c.SoakAtEffects && c.Broker.OpenConcurrentSubscriber == nil {
		return resolved, errors.New("conformance: SoakAtEffects needs Broker.OpenConcurrentSubscriber")
	}
	if c.WAL {
		resolved.Rig.WAL = &wal.Config{}
	}
	db, err := c.database()
	if err != nil {
		return resolved, err
	}
	resolved.Rig.Database, resolved.Dialector = db.Sandboxes, db.Dialector
	if c.Faults.KillDatabase == nil {
		resolved.Faults.KillDatabase = db.Kill
	}
	return resolved, cmp.Or(
		settings.AtLeast("Events", resolved.Events, 1),
		settings.AtLeast("Relays", resolved.Relays, 2),
		settings.AtLeast("Topics", c.Topics, 0),
		settings.AtLeast("Parallel", c.Parallel, 0),
		settings.AtLeast("Patience", resolved.Rig.Patience, time.Second),
	)
}
