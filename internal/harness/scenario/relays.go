package scenario

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/harness/rig"
)

// awaitWorker puts first in the list the oldest relay that has work, once one has.
func (s *stage) awaitWorker(ctx context.Context) error {
	return s.Await(ctx, "a relay to own shards", func() bool {
		at := slices.IndexFunc(s.relays, func(relay namedRelay) bool { return s.HasShards(ctx, relay.name) })
		if at > 0 {
			s.relays[0], s.relays[at] = s.relays[at], s.relays[0]
		}
		return at >= 0
	})
}

// takeWorker removes a relay that has work from the list, and starts another.
func (s *stage) takeWorker(ctx context.Context) (namedRelay, error) {
	if err := errors.Join(s.awaitWorker(ctx), s.addRelay()); err != nil {
		return s.relays[0], err
	}
	worker := s.relays[0]
	s.relays = s.relays[1:]
	return worker, nil
}

func (s *stage) replaceRelay(ctx context.Context) error {
	leaving, err := s.takeWorker(ctx)
	if err != nil {
		return err
	}
	return errors.Join(s.awaitJoined(ctx, s.relays[len(s.relays)-1]), leaving.Stop(), s.awaitGone(ctx, leaving))
}

// awaitJoined waits until a relay has work, or stands by for the one that has the WAL.
func (s *stage) awaitJoined(ctx context.Context, relay namedRelay) error {
	if s.WAL == nil {
		return s.AwaitShards(ctx, relay.name)
	}
	return s.AwaitSQL(ctx, relay.name+" to join", "EXISTS (SELECT FROM trial.outbox_relays WHERE name = $1 AND expires_at > now())", relay.name)
}

func (s *stage) awaitGone(ctx context.Context, relay namedRelay) error {
	return s.AwaitSQL(ctx, relay.name+" to lose its shards", "NOT EXISTS (SELECT FROM trial.outbox_relays WHERE name = $1)", relay.name)
}

// killRelay strikes in turn with a batch in hand, and at whatever moment it comes to.
func (s *stage) killRelay(ctx context.Context) error {
	victim, err := s.takeWorker(ctx)
	if s.kills++; err == nil && s.kills%2 == 1 {
		err = victim.Freeze(ctx)
	}
	victim.Kill()
	return errors.Join(err, s.awaitGone(ctx, victim))
}

func (s *stage) freezeRelay(ctx context.Context) error {
	err := s.awaitWorker(ctx)
	frozen := s.relays[0]
	if err == nil {
		// It wakes once another has published its batch, and later events of the same keys.
		err = errors.Join(frozen.Freeze(ctx), s.awaitGone(ctx, frozen), s.AwaitPublished(ctx))
	}
	if frozen.Resume(); err != nil {
		return err
	}
	return s.awaitJoined(ctx, frozen)
}

// crashBetweenAcknowledgements locks the history table, so that the relays are killed with
// events that the broker has acknowledged and the database has not been told of.
func (s *stage) crashBetweenAcknowledgements(ctx context.Context) error {
	const recorders = "FROM pg_locks WHERE relation = 'trial.outbox_history'::regclass AND NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, s.SQL("LOCK trial.outbox_history IN SHARE MODE")); err != nil {
			return err
		}
		if err := s.AwaitSQL(ctx, "a relay to record an acknowledgement", "EXISTS (SELECT "+recorders+" AND mode = 'RowExclusiveLock')"); err != nil {
			return err
		}
		victims := s.relays
		s.relays = nil
		for _, victim := range victims {
			victim.Kill()
		}
		// A statement outlives its client.
		err := s.AwaitZero(ctx, "the dead relays' statements to end", func() int {
			return s.Number(ctx, "SELECT count(pg_terminate_backend(pid)) "+recorders+" AND mode = 'RowExclusiveLock'")
		})
		for range victims {
			err = errors.Join(err, s.addRelay())
		}
		return err
	})
}

func (s *stage) splitBatches(ctx context.Context) error {
	const batches = 5
	before := s.Sends.Split.Load()
	s.Sends.Splitting.Store(true)
	defer s.Sends.Splitting.Store(false)
	keys := make([]int, 100)
	for i := range keys {
		keys[i] = s.random.IntN(20)
	}
	if _, err := s.write(ctx, rig.Write{Keys: keys}); err != nil {
		return err
	}
	return s.AwaitZero(ctx, "batches to be partly accepted", func() int { return int(before + batches - s.Sends.Split.Load()) })
}
