package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/source"
)

// Source is how a forwarder reads the store. Applications have no use for it, and
// what it returns is not covered by the compatibility promise.
func (s *Store) Source() source.Source { return relaySource{s} }

// relaySource keeps the relay's methods out of Store's API.
type relaySource struct{ store *Store }

// historyColumns are the ones that an event takes along when it is done with.
const historyColumns = `sequence, id, created_at, schema_version, attempts, topic, aggregate_type, aggregate_id,
	event_type, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary, replay_of`

func (r relaySource) Acknowledge(ctx context.Context, events []source.Ref, keepHistory bool) error {
	sequences, ids := make([]int64, len(events)), make([]pgtype.UUID, len(events))
	for i, event := range events {
		sequences[i], ids[i] = event.Sequence, pgtype.UUID{Bytes: event.ID, Valid: true}
	}
	// IS TRUE keeps the pair test a hashed filter, where the planner could make it a bad join.
	return r.store.transactOften(ctx, sqlOf(`
		WITH done AS (
			DELETE FROM public.outbox_events
			WHERE sequence = ANY ((SELECT $1::bigint[])::bigint[])
			  AND ((sequence, id) IN (SELECT * FROM unnest($1::bigint[], $2::uuid[]))) IS TRUE
			RETURNING `+historyColumns+`)
		INSERT INTO public.outbox_history (`+historyColumns+`) SELECT * FROM done WHERE $3::boolean`,
		sequences, ids, keepHistory))
}

func (r relaySource) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	cutoff, err := r.store.ago(ctx, olderThan)
	if err != nil {
		return 0, err
	}
	return r.store.pruneBefore(ctx, cutoff, nil)
}
