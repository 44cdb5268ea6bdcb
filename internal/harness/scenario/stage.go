package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/harness/rig"
)

// Config is what a scenario is played with.
type Config struct {
	// Rig needs its Database, Broker and Patience. The scenario sets the rest.
	Rig    rig.Config
	Faults target.Faults
	Seed   uint64
	// Events is the least that are committed.
	Events int
	// Relays is 2 unless it is set.
	Relays int
}

// stage is a scenario under way.
type stage struct {
	*rig.Rig
	faults target.Faults
	random *rand.Rand
	load   *load
	// relays are the running ones, oldest first.
	relays   []namedRelay
	started  int
	consumer *rig.Consumer
	// These counts make a fault's variants take turns.
	kills, leaderKills, restarts int
}

type namedRelay struct {
	rig.Relay
	name string
}

// Play runs a scenario and judges it. The error is nil only if the fault struck, delivery
// finished and every promise was kept.
func Play(ctx context.Context, config Config, scenario Scenario) (verdict history.Verdict, err error) {
	if err := scenario.checkNeeds(config.Rig.Broker, config.Faults); err != nil {
		return verdict, err
	}
	settings := config.Rig
	settings.Topics, settings.Keys, settings.Writers = cmp.Or(settings.Topics, scenario.topics, 1), cmp.Or(scenario.keys, 200), writers
	// With few attempts, an outage that used any would soon make a dead letter.
	settings.Relay = forwarder.Config{LeaseDuration: 2 * time.Second, PublishTimeout: 2 * time.Second, MaxAttempts: 3, RetryBackoff: 20 * time.Millisecond}
	if scenario.calm {
		// Only a handover moves work, and a slow machine is no fault.
		settings.Relay.LeaseDuration, settings.Relay.PublishTimeout = time.Hour, settings.Patience
	}
	r, err := rig.Open(ctx, settings)
	if err != nil {
		return verdict, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	s := &stage{Rig: r, faults: config.Faults, random: rand.New(rand.NewPCG(config.Seed, 0))} //nolint:gosec // It must be repeatable.
	if s.load, err = newLoad(r, config.Seed, scenario.skew); err != nil {
		return verdict, err
	}
	defer s.load.close()
	err = s.act(ctx, config, scenario)
	s.Heal()
	if loadErr := s.load.stop(); scenario.calm {
		err = errors.Join(err, loadErr)
	}
	if errors.Is(err, ErrNotRun) || len(s.relays) == 0 {
		return verdict, err
	}
	s.ensureConsumer()
	var relays []rig.Relay
	for _, relay := range s.relays {
		relays = append(relays, relay)
	}
	verdict, unfinished := s.Settle(ctx, relays, history.Options{AllowDuplicates: !scenario.calm})
	if err = errors.Join(verdict.Err(), err, unfinished); err == nil {
		err = s.checkAttempts(ctx)
	}
	return verdict, err
}

func (s *stage) act(ctx context.Context, config Config, scenario Scenario) error {
	if !scenario.idle {
		s.load.start(ctx)
	}
	if scenario.backlog {
		if err := s.load.reach(ctx, config.Events, config.Events); err != nil {
			return err
		}
	} else {
		s.ensureConsumer()
	}
	for range cmp.Or(config.Relays, 2) {
		if err := s.addRelay(); err != nil {
			return err
		}
	}
	share := config.Events / scenario.Times
	for i := range scenario.Times {
		if !scenario.idle {
			// It strikes in the middle of a burst, once events are flowing.
			if err := errors.Join(s.load.reach(ctx, share*(i+1), share*i+share/2), s.awaitFlow(ctx, share)); err != nil {
				return err
			}
		}
		if err := s.awaitLog(ctx); err != nil {
			return err
		}
		if err := scenario.strike(s, ctx); err != nil {
			return err
		}
		if err := s.AwaitPublished(ctx); err != nil {
			return err
		}
	}
	if err := s.awaitLog(ctx); err != nil || scenario.idle {
		return err
	}
	return errors.Join(s.load.reach(ctx, config.Events, config.Events), s.awaitFlow(ctx, config.Events))
}

// awaitFlow waits until the consumer is getting new events, and is not too far behind.
func (s *stage) awaitFlow(ctx context.Context, mostBehind int) error {
	if s.consumer == nil {
		return nil
	}
	before := s.Journal.Counts()
	return s.AwaitZero(ctx, "events to reach the consumer", func() int {
		return max(before.Settled+1, before.Committed-2*mostBehind) - s.Journal.Counts().Settled
	})
}

func (s *stage) addRelay() error {
	s.started++
	name := fmt.Sprint("relay-", s.started)
	relay, err := s.StartRelay(name)
	if err == nil {
		s.relays = append(s.relays, namedRelay{relay, name})
	}
	return err
}

func (s *stage) checkAttempts(ctx context.Context) error {
	if blamed := s.Number(ctx, "SELECT count(*) FROM trial.outbox_history WHERE attempts > 0 AND NOT discarded"); blamed > 0 {
		return fmt.Errorf("%d events used attempts through no fault of theirs; a transport must report an outage as transports.ErrUnavailable", blamed)
	}
	return nil
}
