package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

const (
	// MaxReplay is the most events in one replay, whose ids are held in memory.
	MaxReplay  = 5_000_000
	replayStep = 1000
)

var errReplayUnderWay = errors.New("outbox: an earlier replay of some of these events is still waiting; let it finish, and retry or discard its dead letters")

// ReplayOptions say what [Store.Replay] sends again.
type ReplayOptions struct {
	Filter
	// Discarded selects discarded events instead of published ones.
	Discarded bool
	// DryRun only counts.
	DryRun bool
	// Progress, if set, is called at the start and after each step.
	Progress func(done, total int)
}

// ReplayResult is what [Store.Replay] did.
type ReplayResult struct {
	Matched int `json:"matched"`
	// Queued leaves out events that were pruned meanwhile.
	Queued int `json:"queued"`
}

// Replay puts copies of past events back in the outbox, in their original order, for
// the relays to publish. A copy is the same message, with the same id, time and
// sequence, so a consumer that drops duplicates will drop it. Copies go behind what is
// pending, and may be mixed with new events of their key.
//
// It works in steps. If it is interrupted, those done stay done. It refuses while a
// copy of a matching event is still waiting, since older events would go behind that.
func (s *Store) Replay(ctx context.Context, options ReplayOptions) (result ReplayResult, err error) {
	ids, err := s.findForReplay(ctx, options)
	if result.Matched = len(ids); err != nil || options.DryRun {
		return result, err
	}
	progress := options.Progress
	if progress == nil {
		progress = func(int, int) {}
	}
	done := 0
	progress(done, len(ids))
	for step := range slices.Chunk(ids, replayStep) {
		var queued int
		err := s.transact(ctx, indexesOnly, sqlOf(`
			WITH queued AS (
				INSERT INTO public.outbox_events (id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version,
				    content_type, headers, traceparent, tracestate, payload, payload_binary, replay_of, replayed_at)
				SELECT h.*, now() FROM unnest($1::uuid[]) WITH ORDINALITY wanted(id, place), LATERAL (
				    SELECT id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version,
				           content_type, headers, traceparent, tracestate, payload, payload_binary, coalesce(replay_of, sequence)
				    FROM public.outbox_history WHERE id = wanted.id LIMIT 1) h
				ORDER BY place RETURNING 1)
			SELECT count(*) FROM queued`, asUUIDs(step)).into(&queued))
		if sqlState(err) == pgerrcode.UniqueViolation {
			err = errReplayUnderWay
		}
		if err != nil {
			return result, err
		}
		result.Queued, done = result.Queued+queued, done+len(step)
		progress(done, len(ids))
	}
	return result, nil
}

func (s *Store) findForReplay(ctx context.Context, options ReplayOptions) ([]uuid.UUID, error) {
	if options.Consumer != "" {
		return nil, errors.New("outbox: a replay goes to every consumer; leave Consumer out, or retry its dead letters")
	}
	if err := options.checkChosen(); err != nil {
		return nil, err
	}
	filter, err := s.resolve(ctx, options.Filter)
	if err != nil {
		return nil, err
	}
	// Earlier copies count too: one may be an event's only publication.
	matching := filter.on(historyTable, "true").and("discarded = ?::boolean", options.Discarded)
	var count int
	var waiting bool
	err = s.transact(ctx, matching.in(fmt.Sprintf(`
		SELECT count(*), count(e.id) > 0 FROM (SELECT id FROM public.outbox_history WHERE {where} LIMIT %d) AS found
		LEFT JOIN public.outbox_events e USING (id)`, MaxReplay+1)).into(&count, &waiting))
	if err != nil {
		return nil, err
	}
	if count > MaxReplay {
		return nil, fmt.Errorf("outbox: more than %d events match; replay them in several time ranges, earliest first", MaxReplay)
	}
	if waiting {
		return nil, errReplayUnderWay
	}
	ids := make([]uuid.UUID, 0, count)
	err = s.transact(ctx, matching.in(`
		SELECT id FROM public.outbox_history WHERE {where} GROUP BY id ORDER BY min(coalesce(replay_of, sequence))`).each(func(row pgx.Row) error {
		var id [16]byte
		err := row.Scan(&id)
		ids = append(ids, id)
		return err
	}))
	return ids, err
}
