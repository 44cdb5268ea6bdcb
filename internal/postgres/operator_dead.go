package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"

	"github.com/outbox/outbox/internal/driver"
)

// A relay's dead letter, an event that is tried no more, stays in the events table with dead_at set. The later events of
// its key (topic and aggregate id) wait behind a hold, a row in outbox_holds. Nothing here touches the hold. When the dead
// letter is retried or deleted, a trigger marks the hold as due for the relay, so that plain SQL frees the key too.

// deadStep is how many dead letters one transaction changes.
const deadStep = 1000

// CountDead counts what RetryDead and DiscardDead would change.
func (d *Driver) CountDead(ctx context.Context, selection driver.Selection) (count int64, err error) {
	state := "dead_at IS NOT NULL"
	if len(selection.IDs) > 0 {
		state = "(" + state + " OR " + isFailing + ")"
	}
	query := selecting(eventsTable, state, selection).in("SELECT count(*) FROM public.outbox_events WHERE {where}")
	if selection.Consumer != "" {
		query = selectingParked(selection).in("SELECT count(*) FROM public.outbox_parked WHERE {where}")
	}
	err = d.transact(ctx, query.into(&count))
	return count, err
}

// DeadGroups reads every dead letter that matches.
func (d *Driver) DeadGroups(ctx context.Context, selection driver.Selection, limit int) (groups []driver.DeadGroup, _ error) {
	t, consumer := eventsTable, "''"
	if selection.Consumer != "" {
		t, consumer = parkedTable, "consumer"
	}
	query := selecting(t, "dead_at IS NOT NULL", selection).in(fmt.Sprintf(`
		SELECT %s, topic, coalesce(last_error, '') COLLATE "C", count(*), greatest(max(dead_at), 'epoch') FROM %s
		WHERE {where} GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5 DESC LIMIT %d`, consumer, t, limit))
	err := d.transact(ctx, query.each(collect(&groups, func(g *driver.DeadGroup) []any {
		return []any{&g.Consumer, &g.Topic, &g.LastError, &g.Count, &g.LatestAt}
	})))
	return groups, err
}

// RetryDead changes the rows in place, so that each keeps its sequence, and so its turn in its key.
func (d *Driver) RetryDead(ctx context.Context, selection driver.Selection) (int64, error) {
	if selection.Consumer != "" {
		return d.changeParked(ctx, selection, retryParked)
	}
	return d.changeDead(ctx, selection, `
		retried AS (
			UPDATE public.outbox_events SET dead_at = NULL, attempts = 0
			WHERE sequence = ANY (ARRAY(SELECT sequence FROM chosen)))`)
}

// DiscardDead moves a relay's dead letters to history, even if the relays are set to keep no history of published events.
func (d *Driver) DiscardDead(ctx context.Context, selection driver.Selection) (int64, error) {
	if selection.Consumer != "" {
		return d.changeParked(ctx, selection, discardParked)
	}
	return d.changeDead(ctx, selection, `
		gone AS (
			DELETE FROM public.outbox_events WHERE sequence = ANY (ARRAY(SELECT sequence FROM chosen))
			RETURNING `+historyColumns+`
		), kept AS (
			INSERT INTO public.outbox_history (`+historyColumns+`, discarded) SELECT *, true FROM gone
		)`)
}

// changeDead changes the relays' dead letters in short steps. The change is one or more queries
// for a WITH clause, which find one step's sequences in the query "chosen".
//
// It leaves alone an event that becomes a dead letter after the call began, such as the next event
// of a key that the call has just freed, since the operator has not seen that failure.
func (d *Driver) changeDead(ctx context.Context, selection driver.Selection, change string) (total int64, _ error) {
	began, err := d.Now(ctx)
	if err != nil {
		return 0, err
	}
	step := selecting(eventsTable, "dead_at IS NOT NULL", selection).and("dead_at <= ?::timestamptz", began).in(fmt.Sprintf(`
		WITH chosen AS (
			SELECT sequence FROM public.outbox_events WHERE {where} ORDER BY dead_at, sequence LIMIT %d FOR UPDATE), %s
		SELECT count(*) FROM chosen`, max(deadStep, len(selection.IDs)), change))
	var beforeFirstStep []statement
	if len(selection.IDs) > 0 {
		// A failing event that is named by its id is first made a dead letter. At -infinity it sorts
		// first, so the same transaction changes it, and nobody else sees it dead.
		beforeFirstStep = []statement{
			selecting(eventsTable, isFailing, selection).
				in("UPDATE public.outbox_events SET dead_at = '-infinity' WHERE {where}"),
		}
	}
	for {
		var changed int64
		err := d.transact(ctx, append(beforeFirstStep, step.into(&changed))...)
		if sqlState(err) == pgerrcode.DeadlockDetected {
			continue // A relay locks holds in another order. Our rollback has let it finish.
		}
		if err != nil || changed == 0 {
			return total, err
		}
		beforeFirstStep = nil
		total += changed
	}
}
