package scenario

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/store/wal"
)

// OfWAL returns what the suite adds for relays that read the WAL. None may cause a duplicate.
func OfWAL() []Scenario {
	return []Scenario{
		{Name: "slot killed", Times: 2, strike: (*stage).killSlot, calm: true},
		{Name: "source switched", Times: 1, strike: (*stage).switchSource, calm: true},
		// These two would hold up other scenarios' slots.
		{Name: "slot dropped for lag", Alone: true, Times: 1, strike: (*stage).outgrowSlot, calm: true},
		{Name: "slot creation delayed", Alone: true, Times: 1, strike: (*stage).delaySlot, calm: true},
	}
}

const ourSlot = "FROM pg_replication_slots WHERE database = current_database() AND slot_name LIKE '%\\_' || 'trial.outbox_events'::regclass::oid"

// awaitLog waits until events are coming from the WAL, so that a scenario cannot pass on the table alone.
func (s *stage) awaitLog(ctx context.Context) error {
	if s.WAL == nil {
		return nil
	}
	err := s.AwaitSQL(ctx, "a relay to read the WAL", "EXISTS (SELECT FROM trial.outbox_relays WHERE streaming AND expires_at > now())")
	if err != nil || s.Config.StartRelay != nil {
		return err
	}
	before := s.ReadFromWAL(ctx)
	waitErr := s.Await(ctx, "an event to come from the WAL", func() bool {
		_, err = s.write(ctx, rig.Write{Keys: []int{s.Keys + 1}})
		return err != nil || s.ReadFromWAL(ctx) > before
	})
	return cmp.Or(err, waitErr)
}

func (s *stage) awaitOffWAL(ctx context.Context, reason string) error {
	return s.AwaitSQL(ctx, "the relay to report that "+reason, "EXISTS (SELECT FROM trial.outbox_relays WHERE NOT streaming AND strpos(off_wal_because, $1) > 0)", reason)
}

func (s *stage) terminateSlot(ctx context.Context) error {
	if s.Number(ctx, "SELECT count(pg_terminate_backend(active_pid)) "+ourSlot) != 1 {
		return errors.New("there was no slot to kill")
	}
	return nil
}

func (s *stage) killSlot(ctx context.Context) error {
	if err := s.terminateSlot(ctx); err != nil {
		return err
	}
	// Until the relay has noticed, only the table has these.
	return cmp.Or(s.floodAll(ctx), s.awaitOffWAL(ctx, "administrator command"), s.AwaitPublished(ctx))
}

// withOpenWriter keeps a transaction open, which counts as one that has written.
func (s *stage) withOpenWriter(ctx context.Context, during func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT pg_current_xact_id()"); err != nil {
			return err
		}
		return during(tx)
	})
}

func (s *stage) delaySlot(ctx context.Context) error {
	return s.withOpenWriter(ctx, func(pgx.Tx) error {
		if err := s.terminateSlot(ctx); err != nil {
			return err
		}
		const waits = "EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pid = (SELECT active_pid " + ourSlot + "))"
		return cmp.Or(s.AwaitSQL(ctx, "the new slot to wait for an open transaction", waits), s.awaitOffWAL(ctx, "waits for open transactions"),
			s.floodAll(ctx), s.AwaitPublished(ctx), s.AwaitSQL(ctx, "the slot to be waiting still", waits))
	})
}

// outgrowSlot has an open transaction pin the slot, while the log grows past its limit.
func (s *stage) outgrowSlot(ctx context.Context) error {
	const limit = 32 << 20
	if err := s.rollRelays(ctx, &wal.Config{MaxSlotLagBytes: limit}); err != nil {
		return err
	}
	return s.withOpenWriter(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, s.SQL("CREATE TABLE trial.ballast AS SELECT repeat('x', 1000) FROM generate_series(1, 40000); DROP TABLE trial.ballast")); err != nil {
			return err
		}
		return cmp.Or(s.awaitOffWAL(ctx, "over the limit"), s.AwaitSQL(ctx, "the WAL to be given up",
			"NOT EXISTS (SELECT "+ourSlot+" AND pg_current_wal_lsn() - restart_lsn > $1::bigint)", limit), s.floodAll(ctx), s.AwaitPublished(ctx))
	})
}

func (s *stage) switchSource(ctx context.Context) error {
	settings := s.WAL
	if err := s.rollRelays(ctx, nil); err != nil {
		return err
	}
	return cmp.Or(s.AwaitSQL(ctx, "the slot to go", "NOT EXISTS (SELECT "+ourSlot+")"), s.floodAll(ctx), s.rollRelays(ctx, settings))
}

// rollRelays replaces them one by one, as a deployment does, so both kinds run together for a while.
func (s *stage) rollRelays(ctx context.Context, settings *wal.Config) error {
	s.WAL = settings
	for range len(s.relays) {
		leaving, err := s.relays[0], s.addRelay()
		if err != nil {
			return err
		}
		s.relays = s.relays[1:]
		if err := cmp.Or(s.awaitJoined(ctx, s.relays[len(s.relays)-1]), s.floodAll(ctx), leaving.Stop()); err != nil {
			return err
		}
	}
	return s.awaitLog(ctx)
}
