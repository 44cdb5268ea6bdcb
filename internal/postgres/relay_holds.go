package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// A hold is a row in outbox_holds that hides a key (a topic and aggregate id) from a relay's scans. Its due_at says when the
// relay should read that key's events again: after a backoff or, behind a dead letter, at 'infinity'. An operator's retry moves
// due_at to the present, through a trigger. The relay deletes the row once it has caught up with the key's events.

// holdSQL stores each failure on its event, and writes the keys' holds. A sequence of 0 stands for no failure.
//
// A key is held even if its failure could not be stored, since the relay has dropped the key's later events from memory. If
// the event has gone, because a relay that used to own the key published it, the hold is due at once. If another
// transaction has locked the event, the hold is due in a second, since waiting for the lock would stall every other key.
var holdSQL = `
	WITH input AS (
		SELECT * FROM unnest($2::text[], $3::text[], $4::bigint[], $5::uuid[], $6::text[], $7::boolean[], $8::boolean[],
		                     $9::boolean[], $10::float8[])
		    AS input(topic, aggregate_id, sequence, id, reason, spends_attempt, dead, let_pass, retry_seconds)
		WHERE ` + sessionIsLive + `
	), failed AS (
		UPDATE public.outbox_events e
		SET attempts = attempts + i.spends_attempt::integer, last_error = i.reason,
		    dead_at = CASE WHEN i.dead THEN clock_timestamp() END
		FROM input i
		WHERE e.sequence = ANY (` + unlocked("$4") + `) AND e.sequence = i.sequence AND e.id = i.id
		RETURNING e.sequence, e.id, i.dead
	), held AS (
		INSERT INTO public.outbox_holds (topic, aggregate_id, sequence, due_at)
		SELECT topic, aggregate_id, nullif(sequence, 0), CASE
		    WHEN sequence NOT IN (SELECT sequence FROM failed) THEN clock_timestamp() + interval '1 second'
		        * (SELECT count(*) FROM public.outbox_events e WHERE e.sequence = input.sequence)
		    WHEN dead AND let_pass THEN clock_timestamp()
		    WHEN dead THEN 'infinity'
		    ELSE clock_timestamp() + retry_seconds * interval '1 second' END
		FROM input
		ON CONFLICT (aggregate_id, topic) DO UPDATE SET sequence = excluded.sequence, due_at = excluded.due_at
	)
	SELECT sequence, id FROM failed WHERE dead`

func (s *session) Hold(ctx context.Context, holds []driver.Hold) ([]driver.Ref, error) {
	n := len(holds)
	topics, aggregateIDs, reasons := make([]string, n), make([]string, n), make([]string, n)
	sequences, ids := make([]int64, n), make([]pgtype.UUID, n)
	spendsAttempt, dead, letPass, retrySeconds := make([]bool, n), make([]bool, n), make([]bool, n), make([]float64, n)
	for i, hold := range holds {
		topics[i], aggregateIDs[i] = hold.Key.Topic, hold.Key.AggregateID
		if failure := hold.Failure; failure != nil {
			sequences[i], ids[i] = failure.Event.Sequence, pgtype.UUID{Bytes: failure.Event.ID, Valid: true}
			reasons[i] = s.db.fitToEncoding(failure.Reason)
			spendsAttempt[i], dead[i], letPass[i] = failure.SpendsAttempt, failure.Dead, failure.LetPass
			retrySeconds[i] = failure.RetryIn.Seconds()
		}
	}
	var deadLetters []driver.Ref
	hold := sqlOf(holdSQL, s.token, topics, aggregateIDs, sequences, ids, reasons, spendsAttempt, dead, letPass, retrySeconds)
	err := s.transact(ctx, hold.each(collect(&deadLetters, func(ref *driver.Ref) []any { return []any{&ref.Sequence, &ref.ID} })))
	return deadLetters, err
}

// dueKeysSQL repeats the condition of the partial index on due_at, so that the planner may use that.
const dueKeysSQL = `
	SELECT topic, aggregate_id, hashtext(aggregate_id) & 63, due_at FROM public.outbox_holds
	WHERE due_at < 'infinity' AND due_at <= statement_timestamp()
	  AND ($1::bigint >> (hashtext(aggregate_id) & 63)) & 1 = 1
	  AND topic NOT IN (SELECT unnest($2::text[]))
	ORDER BY due_at LIMIT $3::integer`

func (s *session) DueKeys(ctx context.Context, shards driver.Shards, exceptTopics []string, limit int) ([]driver.HeldKey, error) {
	var keys []driver.HeldKey
	query := sqlOf(dueKeysSQL, shardBits(shards), exceptTopics, limit).each(collect(&keys, func(key *driver.HeldKey) []any {
		return []any{&key.Topic, &key.AggregateID, &key.Shard, &key.DueAt}
	}))
	err := s.whileLive(ctx, s.db.transactPrepared, []statement{query})
	return keys, err
}

func (s *session) Release(ctx context.Context, keys []driver.HeldKey) error {
	topics, aggregateIDs := keyColumns(keys)
	versions := make([]time.Time, len(keys))
	for i, key := range keys {
		versions[i] = key.DueAt
	}
	return s.transact(ctx, sqlOf(`
		DELETE FROM public.outbox_holds
		WHERE aggregate_id = ANY ((SELECT $3::text[])::text[])
		  AND ((topic, aggregate_id, due_at) IN (SELECT * FROM unnest($2::text[], $3::text[], $4::timestamptz[]))) IS TRUE
		  AND `+sessionIsLive, s.token, topics, aggregateIDs, versions))
}

func keyColumns(keys []driver.HeldKey) (topics, aggregateIDs []string) {
	for _, key := range keys {
		topics, aggregateIDs = append(topics, key.Topic), append(aggregateIDs, key.AggregateID)
	}
	return topics, aggregateIDs
}
