package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/rig"
)

// OfConcurrentConsumers returns the scenarios whose consumers run through an inbox, and are judged at their effects.
// As in [OfStandby], one that the target cannot run is left out.
func OfConcurrentConsumers(broker target.Broker, faults target.Faults) []Scenario {
	if broker.OpenConcurrentSubscriber == nil {
		return nil
	}
	return slices.DeleteFunc(concurrentScenarios(), func(s Scenario) bool { return s.checkNeeds(broker, faults) != nil })
}

func concurrentScenarios() []Scenario {
	return []Scenario{
		{Name: "slow key", Times: 1, action: (*runner).slowOneKey, AtEffects: true},
		{Name: "failing handlers", Times: 1, action: (*runner).failHandlers, AtEffects: true},
		{
			Name: "concurrent consumers killed", Times: len(inboxRotation) - 1,
			action: (*runner).killInboxConsumer, AtEffects: true,
		},
		{
			Name: "broker killed under a concurrent consumer", Exclusive: true, Times: 1, AtEffects: true,
			action: (*runner).killBrokerWithKeysInHand, needs: "Faults.KillBroker", has: canKillBroker,
		},
	}
}

// inboxRotation has the settings of a run's consumers, which replace one another in this order.
var inboxRotation = []rig.InboxSettings{
	{Concurrency: 32, BatchSize: 1},
	{Concurrency: 4, BatchSize: 50},
	{Concurrency: 0, BatchSize: 1},
	{Concurrency: 4, BatchSize: 1},
}

func (r *runner) inboxSettings() rig.InboxSettings {
	return inboxRotation[r.consumerRestarts%len(inboxRotation)]
}

// startNextInboxConsumer follows a consumer that has ended with one that has other settings.
func (r *runner) startNextInboxConsumer() error {
	r.consumer = nil
	r.consumerRestarts++
	return r.ensureConsumer()
}

// killInboxConsumer kills the consumer while its handlers have written effects and have not committed them.
func (r *runner) killInboxConsumer(ctx context.Context) error {
	err := r.withKeysInHand(ctx, func(*gate) error {
		r.consumer.Kill()
		return r.startNextInboxConsumer()
	})
	if err != nil {
		return err
	}
	return r.checkSeveralKeysFlow(ctx)
}

// killBrokerWithKeysInHand lets handlers commit while the broker is down, so that their acks cannot reach it.
func (r *runner) killBrokerWithKeysInHand(ctx context.Context) error {
	err := r.withKeysInHand(ctx, func(g *gate) error {
		return r.whileKilled(ctx, r.faults.KillBroker, func() error {
			g.open()
			return r.awaitFailedBatches(ctx, r.Publishing.FailedBatches.Load()+1)
		})
	})
	if err != nil {
		return err
	}
	return r.checkSeveralKeysFlow(ctx)
}

// slowOneKey keeps a handler from returning until many other keys have taken effect. Its key's later events must wait.
func (r *runner) slowOneKey(ctx context.Context) error {
	if r.hasOneWriter {
		return fmt.Errorf("%w: the database runs one handler's transaction at a time", ErrNotRun)
	}
	// In a mix, the consumer may be one whose slow handler rightly delays other keys.
	for r.inboxSettings().Concurrency == 0 || r.inboxSettings().BatchSize > 1 {
		if err := cmp.Or(r.consumer.Stop(), r.startNextInboxConsumer()); err != nil {
			return err
		}
	}
	eventType := r.newEventType()
	g := r.closeGate(eventType, 1)
	defer g.open()
	slow, slowErr := r.writeOfType(ctx, eventType, []int{r.ownKey()})
	behind, behindErr := r.write(ctx, rig.Write{Keys: slices.Repeat([]int{r.ownKey()}, 4)})
	if err := cmp.Or(slowErr, behindErr); err != nil {
		return err
	}
	if err := r.awaitKeysInHand(ctx, g, 1); err != nil {
		return err
	}
	if err := r.checkSeveralKeysFlow(ctx); err != nil {
		return err
	}
	ids := slices.Concat(slow, behind.IDs)
	// The slow message may be taken back meanwhile, as in a rebalance, and must then come again.
	if err := cmp.Or(r.awaitKeysInHand(ctx, g, 1), r.checkNoEffects(ids, "its key's handler had not returned")); err != nil {
		return err
	}
	g.open()
	return r.awaitDelivery(ctx, "the slow key's events", ids...)
}

// failHandlers fails the handlers of one event in each of some keys, after they have written their effects. Those events
// and the ones behind them must be parked while another key flows, and several must then be retried at once.
func (r *runner) failHandlers(ctx context.Context) error {
	keys := firstKeys(2 * rig.MostHandlers)
	eventType := r.newEventType()
	r.Hooks.Set(eventType, func(context.Context, []*message.Message) error { return errors.New("an injected failure") })
	defer r.Hooks.Remove(eventType)
	failing, failingErr := r.writeOfType(ctx, eventType, keys)
	behind, behindErr := r.write(ctx, rig.Write{Keys: slices.Repeat(keys, 2), Fill: rig.FillAwkward(r.random)})
	other, otherErr := r.write(ctx, rig.Write{Keys: []int{r.probeKey()}})
	if err := cmp.Or(failingErr, behindErr, otherErr); err != nil {
		return err
	}
	if err := r.awaitDelivery(ctx, "another key's event, past handlers that fail,", other.IDs...); err != nil {
		return err
	}
	ids := slices.Concat(failing, behind.IDs)
	if err := cmp.Or(r.awaitParked(ctx, len(ids)), r.checkNoEffects(ids, "its key's handler was failing")); err != nil {
		return err
	}
	g := r.closeGate(eventType, 1)
	defer g.open()
	if err := r.awaitKeysInHand(ctx, g, r.severalKeys()); err != nil {
		return err
	}
	g.open()
	return r.awaitDelivery(ctx, "the parked events", ids...)
}

// awaitParked waits until the inbox has at least that many messages that wait for a retry, or behind one.
func (r *runner) awaitParked(ctx context.Context, count int) error {
	committed := r.Journal.Counts().Committed
	return r.AwaitQueryZero(ctx, "failed messages to be parked", func(ctx context.Context) (int, error) {
		status, err := r.Sandbox.Store().Status(ctx)
		missing := count
		for _, consumer := range status.Consumers {
			missing -= int(consumer.Waiting)
		}
		if missing <= 0 {
			return 0, err
		}
		return missing + max(0, committed-r.Journal.Counts().Settled), err
	})
}
