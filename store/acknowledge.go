package store

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// historyColumns are the ones that an event takes along when it is done with.
const historyColumns = `sequence, id, created_at, schema_version, attempts, topic, aggregate_type, aggregate_id,
	event_type, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary, replay_of`

const (
	givenSequences = `(SELECT $1::bigint[])::bigint[]`
	// IS TRUE keeps the pair test a hashed filter, where the planner could make it a bad join.
	givenPairs = `((sequence, id) IN (SELECT * FROM unnest($1::bigint[], $2::uuid[]))) IS TRUE`
)

var acknowledgeSQL, acknowledgeUnlockedSQL = moveToHistory(givenSequences), moveToHistory(unlocked("$1"))

func moveToHistory(sequences string) string {
	return `
		WITH done AS (DELETE FROM public.outbox_events WHERE sequence = ANY (` + sequences + `) AND ` + givenPairs + ` RETURNING ` + historyColumns + `)
		INSERT INTO public.outbox_history (` + historyColumns + `) SELECT * FROM done WHERE $3::boolean`
}

// unlocked locks those of a parameter's sequences that nobody else has, and lists them.
func unlocked(parameter string) string {
	return `ARRAY(SELECT sequence FROM public.outbox_events WHERE sequence = ANY ((SELECT ` + parameter + `::bigint[])::bigint[]) FOR UPDATE SKIP LOCKED)`
}

// Acknowledge halves a batch that takes longer than the role's statement_timeout, which it would at every try.
func (r inner) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	err := r.store.acknowledgeAtOnce(ctx, events, keepHistory)
	if sqlState(err) != pgerrcode.QueryCanceled || len(events) == 1 {
		return err
	}
	var allLocked driver.LockedError
	for half := range slices.Chunk(events, (len(events)+1)/2) {
		err := r.Acknowledge(ctx, half, keepHistory)
		if locked, isLocked := errors.AsType[driver.LockedError](err); isLocked {
			allLocked.Sequences = append(allLocked.Sequences, locked.Sequences...)
		} else if err != nil {
			return err
		}
	}
	if len(allLocked.Sequences) > 0 {
		return allLocked
	}
	return nil
}

// acknowledgeAtOnce skips locked rows only at its second try, since that writes each row twice.
func (s *Store) acknowledgeAtOnce(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	sequences, ids := make([]int64, len(events)), make([]pgtype.UUID, len(events))
	for i, event := range events {
		sequences[i], ids[i] = event.Sequence, pgtype.UUID{Bytes: event.ID, Valid: true}
	}
	err := s.transactOften(ctx, sqlOf(`SELECT set_config('lock_timeout', '100ms', true)`),
		sqlOf(acknowledgeSQL, sequences, ids, keepHistory))
	if sqlState(err) != pgerrcode.LockNotAvailable {
		return err
	}
	var locked driver.LockedError
	err = s.transact(ctx, indexesOnly, sqlOf(acknowledgeUnlockedSQL, sequences, ids, keepHistory),
		sqlOf(`SELECT sequence FROM public.outbox_events WHERE sequence = ANY (`+givenSequences+`) AND `+givenPairs, sequences, ids).
			each(collect(&locked.Sequences, func(sequence *int64) []any { return []any{sequence} })))
	if err == nil && len(locked.Sequences) > 0 {
		return locked
	}
	return err
}
