package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// This file lets an operator see and cancel the events that wait in outbox_scheduled until they are due,
// and a test bring them forward.

// scheduledColumns lists what [scanScheduled] reads.
func scheduledColumns(withPayloads bool) string {
	return `id, 0, 'scheduled', NULL::timestamptz, scheduled_at, 0, '', ` + contentColumns(withPayloads) + `,
		coalesce(name, ''), deliver_at`
}

func scanScheduled(row pgx.Row, further ...any) (driver.StoredEvent, error) {
	var name string
	var deliverAt time.Time
	event, err := scanStored(row, append([]any{&name, &deliverAt}, further...)...)
	event.ScheduleName, event.DeliverAt = name, deliverAt.UTC()
	return event, err
}

// CountScheduled counts what CancelScheduled would remove.
func (d *Driver) CountScheduled(ctx context.Context, selection driver.Selection) (count int64, err error) {
	matching := selecting(scheduledTable, "true", selection)
	err = d.transact(ctx, matching.in("SELECT count(*) FROM public.outbox_scheduled WHERE {where}").into(&count))
	return count, err
}

// CancelScheduled starts with the events that are due first, and each step goes on from the time where the last one ended.
// An event that is postponed meanwhile can carry that time past others, so it ends only when a step from the start finds
// nothing. It leaves alone what is scheduled after the call began.
func (d *Driver) CancelScheduled(ctx context.Context, selection driver.Selection) (total int64, _ error) {
	began, err := d.Now(ctx)
	matching := selecting(scheduledTable, "true", selection).and("scheduled_at <= ?::timestamptz", began)
	for from := (pgtype.Timestamptz{}); err == nil; {
		var deleted int64
		isFromStart := !from.Valid
		step := matching.and("deliver_at >= coalesce(?::timestamptz, '-infinity')", from).in(fmt.Sprintf(`
			WITH gone AS (
				DELETE FROM public.outbox_scheduled WHERE id = ANY (ARRAY(
					SELECT id FROM public.outbox_scheduled WHERE {where} ORDER BY deliver_at, number LIMIT %d FOR UPDATE))
				RETURNING deliver_at)
			SELECT count(*), max(deliver_at) FROM gone`, pruneStep))
		if err = d.transact(ctx, step.into(&deleted, &from)); err != nil || deleted == 0 && isFromStart {
			break
		}
		total += deleted
	}
	return total, err
}

// BringForward moves both of each event's times back, so that its delay stays as it was.
func (d *Driver) BringForward(ctx context.Context, by time.Duration) error {
	return d.transact(ctx, sqlOf(`
		UPDATE public.outbox_scheduled SET deliver_at = deliver_at - shift, scheduled_at = scheduled_at - shift
		FROM (SELECT $1::bigint * interval '1 microsecond') AS given(shift)`, by.Microseconds()))
}
