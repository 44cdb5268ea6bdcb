package sqlstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// A hold is a row in outbox_holds that hides a key (a topic and aggregate id) from a relay's scans. Its due_at says when the
// relay should read that key's events again: after a backoff or, behind a dead letter, never. An operator's retry moves
// due_at to the present. The relay deletes the row once it has caught up with the key's events.

// Hold holds a key even if its failure could not be stored, since the relay has dropped the key's later events from memory.
// If the event has gone, because a relay that used to own the key published it, the hold is due at once. If another
// transaction has locked the event, the hold is due in a second, since waiting for the lock would stall every other key.
func (s *session) Hold(ctx context.Context, holds []driver.Hold) (deadLetters []driver.Ref, _ error) {
	var failed []driver.Ref
	for _, hold := range holds {
		if hold.Failure != nil {
			failed = append(failed, hold.Failure.Event)
		}
	}
	err := s.transactWhileLive(ctx, func(c Conn) error {
		free, blocked, err := s.db.lockEvents(ctx, c, failed)
		if err != nil {
			return err
		}
		deadLetters = nil
		clock, syntax := s.db.engine.Clock(), s.db.syntax
		var rows []string
		for _, hold := range holds {
			failure, sequence, dueAt := hold.Failure, int64(0), clock(0)
			if failure != nil {
				sequence = failure.Event.Sequence
			}
			if slices.Contains(blocked, sequence) {
				dueAt = clock(time.Second)
			} else if slices.Contains(free, sequence) {
				if dueAt, err = storeFailure(ctx, c, failure, clock); err != nil {
					return err
				}
				if failure.Dead {
					deadLetters = append(deadLetters, failure.Event)
				}
			}
			rows = append(rows,
				fmt.Sprintf("(%s, %s, %d, %s)", syntax.Text(hold.Key.AggregateID), syntax.Text(hold.Key.Topic), sequence, dueAt))
		}
		return insertHolds(ctx, c, "REPLACE", rows)
	})
	if err != nil {
		return nil, err
	}
	return deadLetters, nil
}

func insertHolds(ctx context.Context, c Conn, verb string, rows []string) error {
	for some := range slices.Chunk(rows, step) {
		err := c.Exec(ctx, verb+" INTO outbox_holds (aggregate_id, destination, sequence, due_at) VALUES "+
			strings.Join(some, ","))
		if err != nil {
			return err
		}
	}
	return nil
}

// storeFailure notes a failure on its event, and returns SQL for when the event's key is due.
func storeFailure(ctx context.Context, c Conn, failure *driver.Failure, clock Clock) (dueAt string, _ error) {
	deadAt, dueAt := "NULL", clock(failure.RetryIn)
	if failure.Dead {
		if deadAt, dueAt = clock(0), never; failure.LetPass {
			dueAt = clock(0)
		}
	}
	_, err := c.Change(ctx,
		fmt.Sprintf("UPDATE outbox_events SET attempts = attempts + %t, last_error = ?, dead_at = %s WHERE sequence = %d",
			failure.SpendsAttempt, deadAt, failure.Event.Sequence), failure.Reason)
	return dueAt, err
}

func (s *session) DueKeys(ctx context.Context, shards driver.Shards, exceptTopics []string, limit int) ([]driver.HeldKey, error) {
	if err := s.freeStrandedKeys(ctx, shards); err != nil {
		return nil, err
	}
	syntax, topics := s.db.syntax, ""
	if len(exceptTopics) > 0 {
		topics = " AND destination NOT IN (" + syntax.texts(exceptTopics) + ")"
	}
	query := fmt.Sprintf("SELECT %s FROM outbox_holds WHERE due_at <= %s AND %s%s ORDER BY due_at LIMIT %d",
		s.db.heldKeyColumns(), s.db.now(), syntax.inShards(shards), topics, limit)
	var keys []driver.HeldKey
	err := s.whileLive(ctx, func(c Conn) (err error) {
		keys, err = Rows(ctx, c, query, heldKeyFields)
		return err
	})
	return keys, err
}

func (d *Driver) heldKeyColumns() string {
	return "destination, aggregate_id, " + d.syntax.Shard + ", " + asText("due_at")
}

func heldKeyFields(key *driver.HeldKey) []any {
	return []any{&key.Topic, &key.AggregateID, &key.Shard, timeInto(&key.DueAt)}
}

// freeStrandedKeys makes due the holds whose dead letters are dead letters no more: somebody has deleted them with
// plain SQL, or a relay that used to own the key has recorded them as published. Each call checks the next step's worth.
func (s *session) freeStrandedKeys(ctx context.Context, shards driver.Shards) error {
	type deadHold struct {
		sequence   int64
		isStranded bool
	}
	holds, err := read(ctx, s.db, func(c Conn) ([]deadHold, error) {
		return Rows(ctx, c, fmt.Sprintf(`
			SELECT sequence, (SELECT dead_at FROM outbox_events e WHERE e.sequence = h.sequence) IS NULL FROM outbox_holds h
			WHERE due_at = %s AND sequence > %d AND %s ORDER BY sequence LIMIT %d`,
			never, s.holdsCheckedTo, s.db.syntax.inShards(shards), step),
			func(h *deadHold) []any { return []any{&h.sequence, &h.isStranded} })
	})
	if s.holdsCheckedTo = 0; len(holds) == step {
		s.holdsCheckedTo = holds[step-1].sequence
	}
	holds = slices.DeleteFunc(holds, func(h deadHold) bool { return !h.isStranded })
	if err != nil || len(holds) == 0 {
		return err
	}
	// Only this session can make one of these events a dead letter again, so what it has read still holds.
	return s.transactWhileLive(ctx, func(c Conn) error {
		return c.Exec(ctx, fmt.Sprintf("UPDATE outbox_holds SET due_at = %s WHERE due_at = %s AND sequence IN (%s)",
			s.db.now(), never, List(holds, func(h deadHold) string { return Number(h.sequence) })))
	})
}

func (s *session) Release(ctx context.Context, held []driver.HeldKey) error {
	versions := map[driver.Key]time.Time{}
	for _, key := range held {
		versions[key.Key] = key.DueAt
	}
	return s.transactWhileLive(ctx, func(c Conn) error {
		var unchanged []driver.Key
		for _, isListed := range s.db.keyConditions(slices.Collect(maps.Keys(versions))) {
			query := "SELECT " + s.db.heldKeyColumns() + " FROM outbox_holds WHERE " + isListed + " " + s.db.syntax.ForUpdate
			found, err := Rows(ctx, c, query, heldKeyFields)
			if err != nil {
				return err
			}
			for _, hold := range found {
				if hold.DueAt.Equal(versions[hold.Key]) {
					unchanged = append(unchanged, hold.Key)
				}
			}
		}
		return s.db.forKeys(ctx, c, "DELETE FROM outbox_holds WHERE ", unchanged)
	})
}

// keyConditions returns conditions, one for each topic, that together select the holds of some keys.
func (d *Driver) keyConditions(keys []driver.Key) (conditions []string) {
	byTopic := map[string][]string{}
	for _, key := range keys {
		byTopic[key.Topic] = append(byTopic[key.Topic], key.AggregateID)
	}
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		conditions = append(conditions,
			fmt.Sprintf("aggregate_id IN (%s) AND destination = %s", d.syntax.texts(byTopic[topic]), d.syntax.Text(topic)))
	}
	return conditions
}

// forKeys runs a statement on the holds of some keys. The statement ends in WHERE or AND.
func (d *Driver) forKeys(ctx context.Context, c Conn, statement string, keys []driver.Key) error {
	for _, isListed := range d.keyConditions(keys) {
		if err := c.Exec(ctx, statement+isListed); err != nil {
			return err
		}
	}
	return nil
}
