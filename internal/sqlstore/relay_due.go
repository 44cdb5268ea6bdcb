package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// dueLimits bound one batch of due events.
var dueLimits = driver.Limits{Events: 1000, Bytes: 4 << 20}

// EnqueueDue moves one batch of scheduled events to the events table. It opens a transaction only if some event is due.
func (d *Driver) EnqueueDue(ctx context.Context) (batch driver.DueBatch, _ error) {
	now, first, err := d.nextDue(ctx, "TRUE")
	if err == nil && !first.After(now) {
		isDue := "deliver_at <= " + TimeLiteral(now)
		err = d.Transact(ctx, func(c Conn) (err error) {
			batch, err = d.moveDue(ctx, c, isDue)
			return err
		})
		if err != nil {
			return driver.DueBatch{}, err
		}
		// Any event that was due and is left has been passed over, and would have the relay call again without a pause.
		now, first, err = d.nextDue(ctx, "deliver_at > "+TimeLiteral(now))
	}
	batch.NextIn = min(first.Sub(now), driver.ScheduleHorizon)
	return batch, err
}

// nextDue returns the database's time, and when the first scheduled event that meets a condition is due.
func (d *Driver) nextDue(ctx context.Context, where string) (now, first time.Time, _ error) {
	earliest := fmt.Sprintf("COALESCE((SELECT %s FROM outbox_scheduled WHERE %s ORDER BY deliver_at LIMIT 1), %s)",
		asText("deliver_at"), where, never)
	err := d.Use(ctx, func(c Conn) error {
		_, err := c.One(ctx, "SELECT "+asText(d.now())+", "+earliest, timeInto(&now), timeInto(&first))
		return err
	})
	return now, first, err
}

// moveDue moves due events, earliest first. Only one transaction at a time does that, since two batches would draw their
// sequences in turns, and so mix up the order of a key's events. It passes over an event whose row is locked, as by
// a cancel that has not committed, and one whose id a pending event has, which would fail the whole batch.
func (d *Driver) moveDue(ctx context.Context, c Conn, isDue string) (batch driver.DueBatch, _ error) {
	if err := d.engine.LockDueEvents(ctx, c); err != nil {
		return batch, err
	}
	inOrder, isFull, err := d.lockDue(ctx, c, isDue)
	if err != nil || len(inOrder) == 0 {
		return batch, err
	}
	const carried = identityColumns + ", " + carriedContent
	err = c.Exec(ctx, fmt.Sprintf(`
		INSERT INTO outbox_events (created_at, topic, checked, %s)
		SELECT COALESCE(created_at, CASE WHEN deliver_at > scheduled_at THEN deliver_at ELSE scheduled_at END),
		       destination, 1, %[1]s
		FROM %s ORDER BY listed.place`, carried, d.engine.InOrder(scheduledTable.name, scheduledTable.key, inOrder)))
	if err != nil {
		return batch, err
	}
	batch.More = isFull
	batch.Last, err = Value[int64](ctx, c, fmt.Sprintf(
		"SELECT sequence FROM outbox_events WHERE id = (SELECT id FROM outbox_scheduled WHERE number = %d)",
		inOrder[len(inOrder)-1]))
	if err != nil {
		return batch, err
	}
	return batch, d.deleting(scheduledTable)(ctx, c, inOrder)
}

// lockDue locks a batch of due events, and returns their numbers in order. If others have locked a
// whole batch, it tries the next.
func (d *Driver) lockDue(ctx context.Context, c Conn, isDue string) (inOrder []int64, isFull bool, _ error) {
	type dueEvent struct {
		number    int64
		size      int
		deliverAt string
	}
	for isUntried := "TRUE"; ; {
		due, err := Rows(ctx, c, fmt.Sprintf(`
			SELECT number, size, %s FROM outbox_scheduled s %s
			WHERE %s AND %s AND (SELECT 1 FROM outbox_events e WHERE e.id = s.id) IS NULL ORDER BY deliver_at, number LIMIT %d`,
			asText("deliver_at"), d.syntax.UseIndex("outbox_scheduled_due"), isDue, isUntried, dueLimits.Events),
			func(event *dueEvent) []any { return []any{&event.number, &event.size, &event.deliverAt} })
		if err != nil {
			return nil, false, err
		}
		due, isFull = withinLimits(due, dueLimits, func(event dueEvent) int { return event.size })
		for _, event := range due {
			inOrder = append(inOrder, event.number)
		}
		free, err := d.lockFree(ctx, c, scheduledTable, inOrder, isDue)
		inOrder = slices.DeleteFunc(inOrder, func(number int64) bool {
			_, isFree := slices.BinarySearch(free, number)
			return !isFree
		})
		if err != nil || len(inOrder) > 0 || !isFull {
			return inOrder, isFull, err
		}
		last := due[len(due)-1]
		isUntried = fmt.Sprintf("(deliver_at > '%s' OR deliver_at = '%[1]s' AND number > %d)", last.deliverAt, last.number)
	}
}

// IsPending looks an event up by its sequence.
func (d *Driver) IsPending(ctx context.Context, sequence int64) (bool, error) {
	rows, err := d.count(ctx, eventsTable, "dead_at IS NULL AND sequence = "+Number(sequence))
	return rows > 0, err
}
