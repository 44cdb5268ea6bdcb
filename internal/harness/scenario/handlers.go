package scenario

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/harness/rig"
)

// This file has the steps with which actions single events out, and keep their handlers from committing.

// newEventType returns a type that no event has yet, so that a hook on it leaves all others alone.
func (r *runner) newEventType() string {
	r.eventTypes++
	return fmt.Sprint("order.singled-out.", r.eventTypes)
}

// writeOfType commits an event of a type for each of the keys.
func (r *runner) writeOfType(ctx context.Context, eventType string, keys []int) ([]uuid.UUID, error) {
	written, err := r.write(ctx, rig.Write{Keys: keys, Fill: func(event *outbox.Event) { event.Type = eventType }})
	return written.IDs, err
}

// gate keeps the handlers of one event type waiting, with their effects written and their transactions open.
type gate struct {
	// open lets the handlers commit. It is safe to repeat.
	open func()

	mu sync.Mutex
	// waiting counts the handlers that wait, by the aggregate ids of their messages.
	waiting map[string]int
}

// closeGate stops each handler that has at least leastBatch events of a type. The caller must open the gate.
func (r *runner) closeGate(eventType string, leastBatch int) *gate {
	opened := make(chan struct{})
	g := &gate{waiting: map[string]int{}, open: sync.OnceFunc(func() {
		r.Hooks.Remove(eventType)
		close(opened)
	})}
	r.Hooks.Set(eventType, func(ctx context.Context, messages []*message.Message) error {
		if len(messages) < leastBatch {
			return nil
		}
		g.count(messages, 1)
		defer g.count(messages, -1)
		select {
		case <-opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return g
}

func (g *gate) count(messages []*message.Message, change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, msg := range messages {
		g.waiting[msg.Metadata[outbox.HeaderAggregateID]] += change
	}
	maps.DeleteFunc(g.waiting, func(_ string, handlers int) bool { return handlers == 0 })
}

func (g *gate) keysInHand() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.waiting)
}

// severalKeys is how many keys the consumer must be able to have in hand at once, beside one that is slow.
func (r *runner) severalKeys() int {
	if r.hasOneWriter {
		return 1
	}
	return max(1, min(r.inboxSettings().Concurrency, rig.MostHandlers)-1)
}

// awaitKeysInHand waits until the handlers of some number of keys are at a gate. The events that were
// committed before the call may stand in front of theirs, so their effects count as progress.
func (r *runner) awaitKeysInHand(ctx context.Context, g *gate, keys int) error {
	committed := r.Journal.Counts().Committed
	what := fmt.Sprintf("a consumer with %+v to have %d keys in hand at once", r.inboxSettings(), keys)
	return r.AwaitZero(ctx, what, func() int {
		if missing := keys - g.keysInHand(); missing > 0 {
			return missing + max(0, committed-r.Journal.Counts().Settled)
		}
		return 0
	})
}

// withKeysInHand commits an event for each of many keys, and calls during once the handlers of several are at a
// gate. For a consumer of batches, only true batches count. It then opens the gate, and waits for all those events' effects.
func (r *runner) withKeysInHand(ctx context.Context, during func(*gate) error) error {
	eventType := r.newEventType()
	g := r.closeGate(eventType, min(r.inboxSettings().BatchSize, 2))
	defer g.open()
	ids, err := r.writeOfType(ctx, eventType, firstKeys(manyKeys))
	if err != nil {
		return err
	}
	if err := r.awaitKeysInHand(ctx, g, r.severalKeys()); err != nil {
		return err
	}
	if err := during(g); err != nil {
		return err
	}
	g.open()
	return r.awaitDelivery(ctx, "the events that were in hand, and those behind them,", ids...)
}

// checkSeveralKeysFlow needs several keys to be in hand at once, and many to take effect.
func (r *runner) checkSeveralKeysFlow(ctx context.Context) error {
	return r.withKeysInHand(ctx, func(*gate) error { return nil })
}

// checkNoEffects fails if any of the events has taken effect.
func (r *runner) checkNoEffects(ids []uuid.UUID, why string) error {
	if i := slices.IndexFunc(ids, r.Journal.IsSettled); i >= 0 {
		return fmt.Errorf("the event %s took effect, although %s", ids[i], why)
	}
	return nil
}
