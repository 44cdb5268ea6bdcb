package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
)

// deadStep is how many dead letters one transaction changes.
const deadStep = 1000

// CountDead returns how many dead letters match, which is what [Store.RetryDead] and
// [Store.DiscardDead] would change. To list them, use [Store.Events].
//
// For all three, an event that is failing and not yet dead counts if it is named in
// [Filter.IDs]. Some failures use up no attempts, and so never end by themselves.
// With [Filter.Consumer], so does any parked message, even a discarded one.
func (s *Store) CountDead(ctx context.Context, filter Filter) (int64, error) {
	filter, err := s.resolve(ctx, filter)
	if err != nil {
		return 0, err
	}
	var count int64
	if filter.Consumer != "" {
		err = s.transact(ctx, chosenParked(filter).in("SELECT count(*) FROM public.outbox_parked WHERE {where}").into(&count))
		return count, err
	}
	state := "dead_at IS NOT NULL"
	if len(filter.IDs) > 0 {
		state = "(" + state + " OR " + failing + ")"
	}
	err = s.transact(ctx, filter.on(eventsTable, state).in("SELECT count(*) FROM public.outbox_events WHERE {where}").into(&count))
	return count, err
}

// RetryDead makes the matching dead letters pending again, with no attempts used, and
// returns their number. Each goes out before the events that are held behind it.
func (s *Store) RetryDead(ctx context.Context, filter Filter) (int64, error) {
	if err := filter.checkChosen(); err != nil {
		return 0, err
	}
	if filter.Consumer != "" {
		return s.changeParked(ctx, filter, "due_at = clock_timestamp(), dead_at = NULL, discarded_at = NULL, holds_key = true, attempts = 0")
	}
	return s.changeDead(ctx, filter, `
		retried AS (UPDATE public.outbox_events SET dead_at = NULL, attempts = 0 WHERE sequence = ANY (ARRAY(SELECT sequence FROM chosen)))`)
}

// DiscardDead gives up on the matching dead letters, and returns their number. They
// move to history, or a consumer's stay parked until pruned, and the events behind them go on.
func (s *Store) DiscardDead(ctx context.Context, filter Filter) (int64, error) {
	if err := filter.checkChosen(); err != nil {
		return 0, err
	}
	if filter.Consumer != "" {
		return s.changeParked(ctx, filter, "due_at = NULL, dead_at = NULL, discarded_at = clock_timestamp(), holds_key = false")
	}
	return s.changeDead(ctx, filter, `
		gone AS (
			DELETE FROM public.outbox_events WHERE sequence = ANY (ARRAY(SELECT sequence FROM chosen))
			RETURNING `+historyColumns+`
		), kept AS (
			INSERT INTO public.outbox_history (`+historyColumns+`, discarded) SELECT *, true FROM gone
		)`)
}

// changeDead applies a change in short steps. It leaves alone what dies after it
// began: that is the next event of a freed key, which the operator has not seen.
func (s *Store) changeDead(ctx context.Context, filter Filter, change string) (total int64, err error) {
	if filter, err = s.resolve(ctx, filter); err != nil {
		return 0, err
	}
	began, err := s.ago(ctx, 0)
	if err != nil {
		return 0, err
	}
	matching := filter.on(eventsTable, "dead_at IS NOT NULL").and("dead_at <= ?::timestamptz", began)
	var before []statement
	if len(filter.IDs) > 0 {
		// These sort first, so they are changed in the same transaction and never seen dead.
		before = append(before, filter.on(eventsTable, failing).in("UPDATE public.outbox_events SET dead_at = '-infinity' WHERE {where}"))
	}
	for {
		var changed int64
		err := s.transact(ctx, append(before, matching.in(fmt.Sprintf(`
			WITH chosen AS (SELECT sequence FROM public.outbox_events WHERE {where} ORDER BY dead_at, sequence LIMIT %d FOR UPDATE), %s
			SELECT count(*) FROM chosen`, max(deadStep, len(filter.IDs)), change)).into(&changed))...)
		if sqlState(err) == pgerrcode.DeadlockDetected {
			continue // A relay locks holds in another order. It has now gone on.
		} else if err != nil {
			return total, err
		}
		before = nil
		if total += changed; changed == 0 {
			return total, nil
		}
	}
}
