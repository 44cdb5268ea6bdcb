package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// scheduleSQL returns the INSERT for scheduled events. It takes the arguments of the statement that enqueues several
// events, in which each column is an array, and then three more arrays: names, times, and delays in microseconds.
//
// With skipExisting it leaves out an event whose id is scheduled already.
func scheduleSQL(skipExisting bool) string {
	columns, elements, arrays := arrayColumns()
	afterTrace := len(columns) + 3
	for i := range 3 {
		arrays = append(arrays, fmt.Sprint("$", afterTrace+i, "::text::text[]"))
	}
	inserted := slices.Concat([]string{"traceparent", "tracestate", "name", "deliver_at"}, columns)
	replaced := append(slices.Clone(inserted), "created_at", "scheduled_at")
	filter := ""
	if skipExisting {
		filter = "WHERE NOT EXISTS (SELECT FROM public.outbox_scheduled s WHERE s.id = e.id::uuid)"
	}
	return fmt.Sprintf(`
		INSERT INTO public.outbox_scheduled (%s)
		SELECT $%d::text, $%d::text, name,
		       coalesce(nullif(due_at, '')::timestamptz, statement_timestamp() + delay::bigint * interval '1 microsecond'), %s
		FROM unnest(%s) WITH ORDINALITY AS e(%s, name, due_at, delay) %s ORDER BY ordinality
		ON CONFLICT (name) DO UPDATE SET number = DEFAULT, (%s) = (excluded.%s)`,
		strings.Join(inserted, ", "), len(columns)+1, len(columns)+2, strings.Join(elements, ", "),
		strings.Join(arrays, ", "), strings.Join(columns, ", "), filter,
		strings.Join(replaced, ", "), strings.Join(replaced, ", excluded."))
}

// scheduleArgs returns the arguments of [scheduleSQL].
func scheduleArgs(ctx context.Context, events []outbox.Event) ([]any, error) {
	rows, err := newRows(events)
	if err != nil {
		return nil, err
	}
	names, times, delays := make([]string, len(events)), make([]string, len(events)), make([]string, len(events))
	for i, event := range events {
		names[i], delays[i] = event.Schedule.Name, strconv.FormatInt(event.Schedule.After.Microseconds(), 10)
		if at := event.Schedule.At; !at.IsZero() {
			times[i] = at.UTC().Truncate(time.Microsecond).Format(time.RFC3339Nano)
		}
	}
	return append(insertArgs(ctx, asArrays(rows)), arrayOf(names), arrayOf(times), arrayOf(delays)), nil
}

// Cancel deletes the event's row. A relay that is enqueueing the event has that row locked, and deletes it first.
//
// The deletion may instead have waited for a transaction that cancelled the event and scheduled another
// of the same name. Only a new statement can see that one, so it looks again if it has deleted nothing.
func (d *Driver) Cancel(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	const mostTries = 100 // A row-level policy could show a row for ever, and never let it be deleted.
	named := d.names.apply("FROM public.outbox_scheduled WHERE name = $1::text")
	for range mostTries {
		deleted, err := rowsAffected(ctx, tx, "DELETE "+named, name)
		waiting := 0
		if err == nil && deleted == 0 {
			waiting, err = rowsAffected(ctx, tx, "SELECT "+named, name)
		}
		if err != nil {
			return false, fmt.Errorf("cancel: %w", d.explain(err))
		}
		if waiting == 0 {
			return deleted > 0, nil
		}
	}
	return false, errors.New("outbox: the scheduled event is there, and cannot be deleted; check the table's row-level policies")
}
