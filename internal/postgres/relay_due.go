package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// carriedColumns are the columns that a scheduled event takes along unchanged into the events table.
const carriedColumns = `id, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers,
	traceparent, tracestate, payload, payload_binary, checked_size`

// tryEnqueueLock takes this outbox's lock on enqueueing due events, if that is free.
const tryEnqueueLock = `pg_try_advisory_xact_lock(1868724348, ` + eventsOID + `::integer)`

// enqueueDueSQL returns a statement that moves due events from outbox_scheduled to outbox_events, earliest first, up to a
// number of events and of bytes. It gives the last sequence that it drew, and whether it reached a limit.
//
// Only one transaction at a time does that, since two batches would draw their sequences in turns, and so mix up the
// order of a key's events. Two kinds of event are passed over, to be tried at the next call: one whose row is locked,
// as by a cancel that has not committed, and one whose id a pending event has, which would fail the whole batch.
func enqueueDueSQL(mostEvents, mostBytes int) string {
	return fmt.Sprintf(`
		WITH due AS MATERIALIZED (
			SELECT id, deliver_at, number, checked_size FROM public.outbox_scheduled s
			WHERE deliver_at <= now() AND (SELECT `+tryEnqueueLock+`)
			  AND NOT EXISTS (SELECT FROM public.outbox_events e WHERE e.id = s.id OFFSET 0)
			ORDER BY deliver_at, number LIMIT %[1]d FOR UPDATE SKIP LOCKED
		), taken AS (
			DELETE FROM public.outbox_scheduled WHERE id = ANY (ARRAY(
				SELECT id FROM (
					SELECT id, sum(checked_size) OVER (ORDER BY deliver_at, number) - checked_size AS bytes_before
					FROM due) AS counted
				WHERE bytes_before < %[2]d))
			RETURNING number, deliver_at, scheduled_at, created_at, `+carriedColumns+`
		), enqueued AS (
			INSERT INTO public.outbox_events (created_at, `+carriedColumns+`)
			SELECT coalesce(created_at, greatest(deliver_at, scheduled_at)), `+carriedColumns+`
			FROM taken ORDER BY deliver_at, number
			RETURNING sequence, checked_size)
		SELECT coalesce(max(sequence), 0), count(*) = %[1]d OR coalesce(sum(checked_size), 0) >= %[2]d FROM enqueued`,
		mostEvents, mostBytes)
}

var enqueueDueBatchSQL = enqueueDueSQL(1000, 4<<20)

// secondsToNextDueSQL leaves out the events that were due when the transaction began. Any of those that are
// left have been passed over, and would have the relay call again without a pause.
const secondsToNextDueSQL = `
	SELECT extract(epoch FROM deliver_at - clock_timestamp())::float8 FROM public.outbox_scheduled
	WHERE deliver_at > now() ORDER BY deliver_at, number LIMIT 1`

// EnqueueDue moves one batch of scheduled events to the events table.
func (d *Driver) EnqueueDue(ctx context.Context) (batch driver.DueBatch, err error) {
	horizon := driver.ScheduleHorizon.Seconds()
	seconds := horizon
	err = d.transactPrepared(ctx,
		sqlOf(enqueueDueBatchSQL).into(&batch.Last, &batch.More), sqlOf(secondsToNextDueSQL).into(&seconds))
	batch.NextIn = time.Duration(min(seconds, horizon) * float64(time.Second))
	return batch, err
}

// IsPending looks an event up by its sequence.
func (d *Driver) IsPending(ctx context.Context, sequence int64) (isPending bool, err error) {
	const query = "SELECT dead_at IS NULL FROM public.outbox_events WHERE sequence = $1::bigint"
	err = d.transactPrepared(ctx, sqlOf(query, sequence).into(&isPending))
	return isPending, err
}
