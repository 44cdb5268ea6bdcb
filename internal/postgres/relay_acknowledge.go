package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// historyColumns are the columns that an event takes along when it moves to history.
const historyColumns = `sequence, id, created_at, schema_version, attempts, topic, aggregate_type, aggregate_id,
	event_type, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary, replay_of`

// The acknowledged events come as two arrays: their sequences in $1, and their ids in $2. Rows are found
// by sequence, and must have the id too, since a database can hand a sequence out again after a crash.
const (
	givenSequences = `(SELECT $1::bigint[])::bigint[]`
	// IS TRUE keeps this test a hashed filter. Without it the planner may make it a slow join.
	givenPairs = `((sequence, id) IN (SELECT * FROM unnest($1::bigint[], $2::uuid[]))) IS TRUE`

	stillPendingSQL = `SELECT sequence FROM public.outbox_events WHERE sequence = ANY (` + givenSequences + `) AND ` + givenPairs
)

const deleteSQL = `DELETE FROM public.outbox_events WHERE sequence = ANY (` + givenSequences + `) AND ` + givenPairs

// moveSQL also copies the deleted rows to history. The statement's snapshot still has them, and reading them there
// by their place, the ctid, is cheaper than passing them through RETURNING. It needs REPEATABLE READ. Otherwise
// the deletion could follow a concurrent update to a version of the row that the snapshot lacks, and copy nothing.
const moveSQL = `
	WITH done AS (` + deleteSQL + ` RETURNING ctid)
	INSERT INTO public.outbox_history (` + historyColumns + `)
	SELECT ` + historyColumns + ` FROM public.outbox_events WHERE ctid = ANY (ARRAY(SELECT ctid FROM done))`

// acknowledgeUnlockedSQL deletes those of the events that are not locked, and copies them to history if $3 is true.
var acknowledgeUnlockedSQL = `
	WITH done AS (
		DELETE FROM public.outbox_events WHERE sequence = ANY (` + unlocked("$1") + `) AND ` + givenPairs + `
		RETURNING ` + historyColumns + `)
	INSERT INTO public.outbox_history (` + historyColumns + `) SELECT * FROM done WHERE $3::boolean`

// unlocked takes a parameter, such as $1, that is an array of sequences. It returns SQL that locks those
// events' rows, skipping any that another transaction has locked, and gives the sequences that it locked.
func unlocked(parameter string) string {
	return `ARRAY(
		SELECT sequence FROM public.outbox_events WHERE sequence = ANY ((SELECT ` + parameter + `::bigint[])::bigint[])
		FOR UPDATE SKIP LOCKED)`
}

// Acknowledge records events as published. If a batch runs into the role's statement_timeout, it is
// split in halves, since the whole batch would time out at every try.
func (d *Driver) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	err := d.acknowledgeAtOnce(ctx, events, keepHistory)
	if sqlState(err) != pgerrcode.QueryCanceled || len(events) == 1 {
		return err
	}
	var allLocked driver.LockedError
	for half := range slices.Chunk(events, (len(events)+1)/2) {
		err := d.Acknowledge(ctx, half, keepHistory)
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

// acknowledgeAtOnce first tries a plain DELETE that waits only briefly for a lock. Only if it meets a locked or
// newly changed row does it use SKIP LOCKED, which writes each row twice: once to lock it, and once to delete it.
func (d *Driver) acknowledgeAtOnce(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	sequences, ids := make([]int64, len(events)), make([]pgtype.UUID, len(events))
	for i, event := range events {
		sequences[i], ids[i] = event.Sequence, pgtype.UUID{Bytes: event.ID, Valid: true}
	}
	deletion := sqlOf(deleteSQL, sequences, ids)
	if keepHistory {
		deletion = sqlOf(moveSQL, sequences, ids)
	}
	err := d.inTransaction(ctx, d.sendPrepared, []statement{
		sqlOf("BEGIN ISOLATION LEVEL REPEATABLE READ"),
		briefLockWait,
		// The next statement takes the snapshot, in which the table would look empty if it were rewritten afterwards.
		sqlOf("LOCK public.outbox_events IN ROW EXCLUSIVE MODE"),
		planOnce, deletion,
	})
	if code := sqlState(err); code != pgerrcode.LockNotAvailable && code != pgerrcode.SerializationFailure {
		return err
	}
	var locked driver.LockedError
	err = d.transact(ctx, indexesOnly,
		sqlOf(acknowledgeUnlockedSQL, sequences, ids, keepHistory),
		sqlOf(stillPendingSQL, sequences, ids).each(collectColumn(&locked.Sequences)))
	if err == nil && len(locked.Sequences) > 0 {
		return locked
	}
	return err
}
