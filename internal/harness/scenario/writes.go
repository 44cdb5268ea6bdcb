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

// write makes a write by hand, with any driver. It tries again after a connection that an earlier fault left dead.
func (s *stage) write(ctx context.Context, w rig.Write) (written rig.Written, err error) {
	driver := s.load.drivers[s.random.IntN(len(s.load.drivers))]
	err = s.Await(ctx, "a write to go through", func() bool {
		written = s.Write(ctx, driver, w)
		return written.Err == nil || written.Outcome == history.CommitUnknown
	})
	return written, cmp.Or(err, written.Err)
}

// passBy writes to the second spare key, and waits until that has been published.
func (s *stage) passBy(ctx context.Context, obstacle string) error {
	written, err := s.write(ctx, rig.Write{Keys: []int{s.Keys + 1}})
	if err != nil {
		return err
	}
	return s.AwaitSQL(ctx, "another key's event to pass "+obstacle, "NOT EXISTS (SELECT FROM trial.outbox_events WHERE id = $1)", written.IDs[0])
}

// commitLate keeps a transaction open until a later one has been published, once to commit and once to roll back.
func (s *stage) commitLate(ctx context.Context) error {
	for _, rollBack := range []bool{false, true} {
		var passErr error
		_, err := s.write(ctx, rig.Write{Keys: []int{s.Keys}, RollBack: rollBack, BeforeEnd: func() { passErr = s.passBy(ctx, "an open transaction") }})
		if err := cmp.Or(passErr, err); err != nil {
			return err
		}
	}
	_, err := s.write(ctx, rig.Write{Keys: []int{s.Keys}})
	return err
}

// floodKey adds a hundred events, whose times tie, to the key that skew favours.
func (s *stage) floodKey(ctx context.Context) error {
	_, err := s.write(ctx, rig.Write{Keys: slices.Repeat([]int{0}, 100), Fill: rig.Awkward(s.random)})
	return err
}

func (s *stage) poison(ctx context.Context) error {
	filled := 0
	written, err := s.write(ctx, rig.Write{Keys: slices.Repeat([]int{s.Keys}, 5), Fill: func(event *outbox.Event) {
		if filled++; filled%5 == 2 {
			s.Broker.Poison(event)
		}
	}})
	if err != nil {
		return err
	}
	id := written.IDs[1]
	if err := s.AwaitSQL(ctx, "the poison event to become a dead letter", "NOT EXISTS (SELECT FROM trial.outbox_events WHERE id = $1 AND dead_at IS NULL)", id); err != nil {
		return err
	}
	if s.Number(ctx, "SELECT count(*) FROM trial.outbox_events WHERE id = $1", id) == 0 {
		// A transport that hides a refusal looks the same, until the event fails to arrive.
		return cmp.Or(s.awaitDelivery(ctx, "a poison event that was acknowledged", id), fmt.Errorf("%w: the broker took the poison event", ErrNotRun))
	}
	if err := s.passBy(ctx, "a dead letter"); err != nil {
		return err
	}
	if held := s.Number(ctx, "SELECT count(*) FROM trial.outbox_events WHERE id = ANY ($1)", written.IDs[2:]); held != 3 {
		return fmt.Errorf("only %d of the 3 events behind a dead letter waited for it", held)
	}
	// The event before it must not be taken for late.
	if err := s.awaitDelivery(ctx, "the event before the dead letter", written.IDs[0]); err != nil {
		return err
	}
	s.Journal.Discarded(id)
	discarded, err := s.Store.DiscardDead(ctx, store.Filter{IDs: []uuid.UUID{id}})
	if err == nil && discarded != 1 {
		return errors.New("the dead letter could not be discarded")
	}
	return err
}

// awaitDelivery waits for one event, for as long as any arrive that were committed before now.
func (s *stage) awaitDelivery(ctx context.Context, what string, id uuid.UUID) error {
	committed := s.Journal.Counts().Committed
	return s.AwaitZero(ctx, what+" to be delivered", func() int {
		if s.Journal.IsSettled(id) {
			return 0
		}
		return 1 + max(0, committed-s.Journal.Counts().Settled)
	})
}
