package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/store"
)

// This file has the actions (the steps that scenarios perform while events flow) that
// consist of writing, and the writes that other actions make.

// ownKey is a key that only actions write to, so an action may lock or block it without holding up the background writers.
func (r *runner) ownKey() int { return r.SpareKey(0) }

// probeKey is a second key that only actions write to. It is never blocked, so its events show whether the outbox is moving.
func (r *runner) probeKey() int { return r.SpareKey(1) }

// write runs an action's transaction, with a client chosen at random: the database's native one, GORM or plain SQL. It
// retries a transaction that fails before its commit, since an earlier fault may have left dead connections in the pool.
func (r *runner) write(ctx context.Context, w rig.Write) (written rig.Written, err error) {
	way := r.writers.ways[r.random.IntN(len(r.writers.ways))]
	err = r.Await(ctx, "a write to go through", func() bool {
		written = r.Write(ctx, way.begin, w)
		return written.Err == nil || written.Outcome == history.CommitUnknown
	})
	return written, cmp.Or(err, written.Err)
}

// manyKeys is enough to reach every relay and partition.
const manyKeys = 200

func firstKeys(count int) []int {
	keys := make([]int, count)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

// writeToManyKeys commits one event for each of many keys.
func (r *runner) writeToManyKeys(ctx context.Context) error {
	_, err := r.write(ctx, rig.Write{Keys: firstKeys(manyKeys)})
	return err
}

// writeToHotKey commits a hundred events of one key together, so that their creation times cannot give their order.
func (r *runner) writeToHotKey(ctx context.Context) error {
	_, err := r.write(ctx, rig.Write{Keys: slices.Repeat([]int{rig.HotKey}, 100), Fill: rig.FillAwkward(r.random)})
	return err
}

// countUnpublished returns how many of the events are pending, and how many are dead letters, which the relays have given up on.
func (r *runner) countUnpublished(ctx context.Context, ids ...uuid.UUID) (pending, dead int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	events, err := r.Sandbox.Store().Events(ctx, store.Query{Filter: store.Filter{IDs: ids}})
	for _, event := range events {
		switch event.Status {
		case store.Pending:
			pending++
		case store.Dead:
			dead++
		default:
		}
	}
	return pending, dead, err
}

// probe commits an event of the probe key, and waits until it has been published in spite of
// an obstacle. The argument describes that obstacle for the error message.
func (r *runner) probe(ctx context.Context, obstacle string) error {
	written, err := r.write(ctx, rig.Write{Keys: []int{r.probeKey()}})
	if err != nil {
		return err
	}
	return r.AwaitQueryZero(ctx, "another key's event to pass "+obstacle, func(ctx context.Context) (int, error) {
		pending, dead, err := r.countUnpublished(ctx, written.IDs...)
		return pending + dead, err
	})
}

// commitLate keeps a transaction open until another event, with a higher sequence number, has been
// published. It does so twice: the first transaction then commits, and the second rolls back. A relay that
// reads only past the highest sequence number that it has seen would lose the event that commits late.
// With one writer at a time no transaction can be overtaken, so the two only commit and roll back.
func (r *runner) commitLate(ctx context.Context) error {
	keys := []int{r.ownKey()}
	for _, rollBack := range []bool{false, true} {
		var probeErr error
		probe := func() { probeErr = r.probe(ctx, "an open transaction") }
		if r.hasOneWriter {
			probe = nil
		}
		_, err := r.write(ctx, rig.Write{Keys: keys, RollBack: rollBack, BeforeEnd: probe})
		if err := cmp.Or(probeErr, err); err != nil {
			return err
		}
	}
	_, err := r.write(ctx, rig.Write{Keys: keys})
	return err
}

// writePoison commits five events of one key, of which the second is poison: the broker refuses it for good. That
// event must become a dead letter and hold up the last three, while other keys carry on. The action then discards it.
func (r *runner) writePoison(ctx context.Context) error {
	const events = 5
	filled := 0
	poisonSecond := func(event *outbox.Event) {
		if filled%events == 1 { // A write that is retried fills all its events again.
			r.Broker.Poison(event)
		}
		filled++
	}
	written, err := r.write(ctx, rig.Write{Keys: slices.Repeat([]int{r.ownKey()}, events), Fill: poisonSecond})
	if err != nil {
		return err
	}
	before, poison, behind := written.IDs[0], written.IDs[1], written.IDs[2:]
	if err := r.awaitDeadLetter(ctx, poison); err != nil {
		return err
	}
	if err := r.probe(ctx, "a dead letter"); err != nil {
		return err
	}
	pending, dead, err := r.countUnpublished(ctx, behind...)
	if err != nil {
		return err
	}
	if held := pending + dead; held != len(behind) {
		return fmt.Errorf("only %d of the %d events behind a dead letter waited for it", held, len(behind))
	}
	// If the discard were recorded before the first event's delivery, the run's verdict would
	// count the poison event as having overtaken the first.
	if err := r.awaitDelivery(ctx, "the event before the dead letter", before); err != nil {
		return err
	}
	r.Journal.Discarded(poison)
	discarded, err := r.Sandbox.Store().DiscardDead(ctx, store.Filter{IDs: []uuid.UUID{poison}})
	if err == nil && discarded != 1 {
		return errors.New("the dead letter could not be discarded")
	}
	return err
}

// awaitDeadLetter waits until a poison event is a dead letter. If the event is delivered instead, it returns [ErrNotRun].
func (r *runner) awaitDeadLetter(ctx context.Context, id uuid.UUID) error {
	var dead int
	err := r.AwaitQueryZero(ctx, "the poison event to become a dead letter", func(ctx context.Context) (pending int, err error) {
		pending, dead, err = r.countUnpublished(ctx, id)
		return pending, err
	})
	if err != nil || dead > 0 {
		return err
	}
	// Either the broker took the event, or the transport hid the refusal. In the second case the event never arrives.
	if err := r.awaitDelivery(ctx, "a poison event that was acknowledged", id); err != nil {
		return err
	}
	return fmt.Errorf("%w: the broker took the poison event", ErrNotRun)
}

// awaitDelivery waits for some events to reach the consumer. The events that were committed
// before the call may stand in front of them, so their arrival counts as progress.
func (r *runner) awaitDelivery(ctx context.Context, what string, ids ...uuid.UUID) error {
	committed := r.Journal.Counts().Committed
	return r.AwaitZero(ctx, what+" to be delivered", func() int {
		left := len(slices.DeleteFunc(slices.Clone(ids), r.Journal.IsSettled))
		if left == 0 {
			return 0
		}
		return left + max(0, committed-r.Journal.Counts().Settled)
	})
}
