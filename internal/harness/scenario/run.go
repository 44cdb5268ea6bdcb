package scenario

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/rig"
)

// Config is what a scenario is run with.
type Config struct {
	// Rig configures the test bed. The caller must set its Database, Broker and Patience. The
	// scenario sets Keys, Writers and Relay, and also Topics if that is zero.
	Rig rig.Config
	// Dialector returns GORM's dialect on a pool of the rig's database. The default is PostgreSQL's.
	Dialector func(*sql.DB) gorm.Dialector
	Faults    target.Faults
	// Seed decides the workload and the order of the faults in a [Mix], but not their timing.
	Seed uint64
	// Events is the least number of events that the background writers commit.
	Events int
	// Relays is how many relays run at once. The default is 2.
	Relays int
	// Neighbours is how many further tenants the relays serve. Each has its own writers and consumer, and is judged too.
	Neighbours int
}

// runner is a scenario under way. Its methods are the actions, which are what scenarios do
// while events flow (usually to inject a fault), and the steps that the actions share.
type runner struct {
	*rig.Rig
	faults target.Faults
	// replication inspects and disturbs the database's replication slots. It is set only if the relays read the write-ahead log.
	replication sandbox.Replication
	random      *rand.Rand
	writers     *writers
	// relays are those that are running. New ones go to the end.
	relays        []namedRelay
	relaysStarted int
	// consumer is nil while none is running.
	consumer *rig.Consumer
	// atEffects is the scenario's AtEffects.
	atEffects bool
	// hasOneWriter is true if an open transaction keeps all others waiting, as in SQLite. Only one relay then works at a time.
	hasOneWriter bool
	// eventTypes counts the types that actions have made up.
	eventTypes int
	// An action that has variants takes them in turn by one of these counts.
	relayKills, leaderKills, consumerRestarts int
}

type namedRelay struct {
	rig.Relay
	name string
}

// Run runs a scenario and judges it. The error is nil only if the action took effect, delivery
// finished and every promise was kept.
func Run(ctx context.Context, config Config, scenario Scenario) (verdict history.Verdict, err error) {
	if err := scenario.checkNeeds(config.Rig.Broker, config.Faults); err != nil {
		return verdict, err
	}
	neighbours, err := openNeighbours(ctx, config, scenario)
	defer func() { err = errors.Join(err, neighbours.close()) }()
	if err != nil {
		return verdict, err
	}
	config.Rig.Neighbours = neighbours.names()
	opened, err := rig.Open(ctx, scenario.rigConfig(config.Rig))
	if err != nil {
		return verdict, err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	r, err := newRunner(opened, config, scenario)
	if err != nil {
		return verdict, err
	}

	err = r.perform(ctx, config, scenario)
	r.Heal()
	writeErr := r.writers.stop()
	if scenario.faultless {
		err = errors.Join(err, writeErr)
	}
	if errors.Is(err, ErrNotRun) || len(r.relays) == 0 {
		return verdict, err
	}

	// The history is judged even if the action failed, since a broken promise is often the reason.
	err = errors.Join(err, r.ensureConsumer())
	var relays []rig.Relay
	for _, relay := range r.relays {
		relays = append(relays, relay)
	}
	options := history.Options{AllowDuplicates: !scenario.faultless && !scenario.AtEffects}
	err = errors.Join(err, neighbours.drain(ctx, config.Events))
	verdict, unfinished := r.Finish(ctx, relays, options)
	if err = errors.Join(verdict.Err(), err, unfinished, neighbours.judge(ctx, options)); err != nil {
		return verdict, err
	}
	return verdict, r.checkAttempts(ctx)
}

// rigConfig adds the scenario's settings to the caller's.
func (s Scenario) rigConfig(config rig.Config) rig.Config {
	config.Topics = cmp.Or(config.Topics, s.topics, 1)
	config.Keys = cmp.Or(s.keys, 200)
	config.Writers = writerCount
	config.Relay = forwarder.Config{
		LeaseDuration:  2 * time.Second,
		PublishTimeout: 2 * time.Second,
		// With so few attempts, an outage that wrongly used them up would soon make a dead letter.
		MaxAttempts:  3,
		RetryBackoff: 20 * time.Millisecond,
	}
	if s.faultless {
		// On a slow machine, a lease or a publish that timed out would cause duplicates, which would fail the scenario.
		config.Relay.LeaseDuration = time.Hour
		config.Relay.PublishTimeout = config.Patience
	}
	return config
}

func newRunner(opened *rig.Rig, config Config, scenario Scenario) (r *runner, err error) {
	random := rand.New(rand.NewPCG(config.Seed, 0)) //nolint:gosec // A run must be repeatable.
	r = &runner{Rig: opened, faults: config.Faults, random: random, atEffects: scenario.AtEffects}
	r.hasOneWriter = driver.Of(r.Sandbox.Store()).Dialect().HasOneWriter
	if r.WAL != nil {
		var supported bool
		if r.replication, supported = r.Sandbox.(sandbox.Replication); !supported {
			return nil, errors.New("relays cannot read this database's write-ahead log; leave WAL unset")
		}
	}
	r.writers, err = newWriters(opened, config.Dialector, config.Seed, scenario.skew)
	return r, err
}

// perform starts the writers, the consumer and the relays, and then performs the action as often as the scenario says.
// With 600 events and 2 times, it performs the action once 150 are committed, and again at 450.
func (r *runner) perform(ctx context.Context, config Config, scenario Scenario) error {
	if !scenario.idle {
		r.writers.start(ctx)
	}
	if scenario.backlog {
		if err := r.writers.writeUpTo(ctx, config.Events, config.Events); err != nil {
			return err
		}
	} else if err := r.ensureConsumer(); err != nil {
		return err
	}
	for range cmp.Or(config.Relays, 2) {
		if err := r.addRelay(); err != nil {
			return err
		}
	}
	burst := config.Events / scenario.Times
	for i := range scenario.Times {
		if !scenario.idle {
			// A burst is the share of the events for one performance of the action. The action comes
			// halfway through it, once events are flowing.
			writeErr := r.writers.writeUpTo(ctx, burst*(i+1), burst*i+burst/2)
			if err := errors.Join(writeErr, r.awaitFlow(ctx, 2*burst)); err != nil {
				return err
			}
		}
		if err := r.awaitReadingWAL(ctx); err != nil {
			return err
		}
		if err := scenario.action(r, ctx); err != nil {
			return err
		}
		if err := r.AwaitPublished(ctx); err != nil {
			return err
		}
	}
	if err := r.awaitReadingWAL(ctx); err != nil || scenario.idle {
		return err
	}
	return errors.Join(r.writers.writeUpTo(ctx, config.Events, config.Events), r.awaitFlow(ctx, 2*config.Events))
}

// awaitFlow waits until the consumer has received a new event, and lacks at most mostBehind of the
// events that were committed at the time of the call. It returns at once if no consumer is running.
func (r *runner) awaitFlow(ctx context.Context, mostBehind int) error {
	if r.consumer == nil {
		return nil
	}
	before := r.Journal.Counts()
	return r.AwaitZero(ctx, "events to reach the consumer", func() int {
		return max(before.Settled+1, before.Committed-mostBehind) - r.Journal.Counts().Settled
	})
}

// checkAttempts fails if any published event has a failed attempt on its record. A relay must
// count an attempt only if the event itself is at fault. That is true only of the poison
// event, which is made for the broker to refuse, and is discarded instead of published. It
// also seems true of an event whose webhook request goes unanswered twice while the server is there.
func (r *runner) checkAttempts(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	blamed, err := r.Sandbox.CountPublishedAfterFailure(ctx)
	if blamed -= r.Publishing.RepeatedlyUnanswered(); err == nil && blamed > 0 {
		return fmt.Errorf("%d events used attempts through no fault of theirs; "+
			"a transport must report an outage as transports.ErrUnavailable", blamed)
	}
	return err
}
