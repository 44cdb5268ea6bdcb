package postgres

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
)

// PublishedIDs lists an event once for each time that it was published.
func (d *Driver) PublishedIDs(ctx context.Context, selection driver.Selection, limit int) ([]uuid.UUID, error) {
	var ids []uuid.UUID
	query := fmt.Sprintf("SELECT id FROM public.outbox_history WHERE {where} LIMIT %d", limit+1)
	matching := selecting(historyTable, "NOT discarded", selection)
	if err := d.transact(ctx, matching.in(query).each(collectColumn(&ids))); err != nil {
		return nil, err
	}
	if len(ids) > limit {
		return nil, driver.ErrTooMany
	}
	return ids, nil
}

// IDsToReplay counts before it sorts, so that a selection past the limit is refused quickly.
func (d *Driver) IDsToReplay(ctx context.Context, selection driver.Selection, discarded bool, limit int) ([]uuid.UUID, error) {
	// A replay queues a copy of a past event. The copies from earlier replays match too, since a copy
	// may be an event's only publication, as when the original was discarded.
	matching := selecting(historyTable, "NOT "+isErased, selection).and("discarded = ?::boolean", discarded)
	var count int
	var anyCopyWaits bool
	err := d.transact(ctx, matching.in(fmt.Sprintf(`
		SELECT count(*), count(e.id) > 0 FROM (SELECT id FROM public.outbox_history WHERE {where} LIMIT %d) AS found
		LEFT JOIN public.outbox_events e USING (id)`, limit+1)).into(&count, &anyCopyWaits))
	switch {
	case err != nil:
		return nil, err
	case count > limit:
		return nil, driver.ErrTooMany
	case anyCopyWaits:
		return nil, driver.ErrReplayUnderWay
	}
	ids := make([]uuid.UUID, 0, count)
	inOrder := matching.in(`
		SELECT id FROM public.outbox_history WHERE {where} GROUP BY id ORDER BY min(coalesce(replay_of, sequence))`)
	err = d.transact(ctx, inOrder.each(func(row pgx.Row) error {
		var id [16]byte // pgx copies into this, where it would go through text for a uuid.UUID.
		err := row.Scan(&id)
		ids = append(ids, id)
		return err
	}))
	return ids, err
}

const requeueSQL = `
	WITH queued AS (
		INSERT INTO public.outbox_events (id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version,
		    content_type, headers, traceparent, tracestate, payload, payload_binary, replay_of, replayed_at)
		SELECT h.*, now() FROM unnest($1::uuid[]) WITH ORDINALITY wanted(id, place), LATERAL (
		    SELECT id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version,
		           content_type, headers, traceparent, tracestate, payload, payload_binary, coalesce(replay_of, sequence)
		    FROM public.outbox_history WHERE id = wanted.id LIMIT 1) h
		ORDER BY place RETURNING 1)
	SELECT count(*) FROM queued`

// Requeue copies events from history back into the events table. Ids are unique there, so it fails
// if an earlier copy of one of the events is still unpublished. The table's trigger drops the copy of an erased event.
func (d *Driver) Requeue(ctx context.Context, ids []uuid.UUID) (queued int, _ error) {
	err := d.transact(ctx, indexesOnly, sqlOf(requeueSQL, asUUIDs(ids)).into(&queued))
	if sqlState(err) == pgerrcode.UniqueViolation {
		return 0, driver.ErrReplayUnderWay
	}
	return queued, err
}
