package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// This file lets an operator see and cancel the events that wait in outbox_scheduled until they are due.

// scheduledColumns lists what [scanScheduled] reads.
func scheduledColumns(withPayloads bool) string {
	return `id, 0, 'scheduled', NULL::timestamptz, scheduled_at, 0, '', ` + contentColumns(withPayloads) + `,
		coalesce(name, ''), deliver_at`
}

func scanScheduled(row pgx.Row) (driver.StoredEvent, error) {
	var name string
	var deliverAt time.Time
	event, err := scanStored(row, &name, &deliverAt)
	event.Name, event.DeliverAt = name, deliverAt.UTC()
	return event, err
}

// CountScheduled counts what CancelScheduled would remove.
func (d *Driver) CountScheduled(ctx context.Context, selection driver.Selection) (count int64, err error) {
	matching := selecting(scheduledTable, "true", selection)
	err = d.transact(ctx, matching.in("SELECT count(*) FROM public.outbox_scheduled WHERE {where}").into(&count))
	return count, err
}

// CancelScheduled starts with the events that are due first. Each step goes on from the time where the last one ended.
func (d *Driver) CancelScheduled(ctx context.Context, selection driver.Selection) (total int64, _ error) {
	from := pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	for {
		var deleted int64
		step := selecting(scheduledTable, "true", selection).and("deliver_at >= ?::timestamptz", from).in(fmt.Sprintf(`
			WITH gone AS (
				DELETE FROM public.outbox_scheduled WHERE id = ANY (ARRAY(
					SELECT id FROM public.outbox_scheduled WHERE {where} ORDER BY deliver_at, number LIMIT %d FOR UPDATE))
				RETURNING deliver_at)
			SELECT count(*), max(deliver_at) FROM gone`, pruneStep))
		if err := d.transact(ctx, step.into(&deleted, &from)); err != nil || deleted == 0 {
			return total, err
		}
		total += deleted
	}
}

// BringForward moves both of each event's times back, so that its delay stays as it was.
func (d *Driver) BringForward(ctx context.Context, by time.Duration) error {
	return d.transact(ctx, sqlOf(`
		UPDATE public.outbox_scheduled SET deliver_at = deliver_at - shift, scheduled_at = scheduled_at - shift
		FROM (SELECT $1::bigint * interval '1 microsecond') AS given(shift)`, by.Microseconds()))
}

// scheduledCountSQL counts up to 200,000 events, earliest first. If there are more, it estimates their
// number from a sample of about 2,000 of the pages of the table $1.
const scheduledCountSQL = `
	WITH counted AS MATERIALIZED (
		SELECT count(*) AS events, count(*) FILTER (WHERE deliver_at <= now()) AS overdue
		FROM (SELECT deliver_at FROM public.outbox_scheduled ORDER BY deliver_at, number LIMIT 200001) AS earliest
	), sample AS (
		SELECT least(1, 2000.0 * 8192 / greatest(pg_relation_size($1::text::regclass), 1)) AS share
	), sampled AS MATERIALIZED (
		SELECT (count(*) / (SELECT share FROM sample))::bigint AS events,
		       (count(*) FILTER (WHERE deliver_at <= now()) / (SELECT share FROM sample))::bigint AS overdue
		FROM public.outbox_scheduled TABLESAMPLE SYSTEM ((SELECT 100 * share FROM sample))
		WHERE (SELECT events > 200000 FROM counted)
	)
	SELECT greatest(c.events, s.events), CASE WHEN c.overdue > 200000 THEN greatest(c.overdue, s.overdue) ELSE c.overdue END,
	       c.events > 200000 AND share < 1,
	       coalesce((SELECT greatest(extract(epoch FROM now() - greatest(deliver_at, scheduled_at)), 0)
	                 FROM public.outbox_scheduled WHERE deliver_at <= now() ORDER BY deliver_at, number LIMIT 1), 0)::float8
	FROM counted c, sampled s, sample`
