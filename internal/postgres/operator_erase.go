package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// Erasing walks each table in the order of its ids, a window at a time, since no index finds a header's value and one
// long search would keep vacuum from working. It changes the matching rows in short transactions that wait for no row.

const (
	eraseWindow = 10_000
	eraseStep   = 500
)

// isErased holds for a row of history that has been erased. Every other event has exactly one of the two payloads.
const isErased = "(payload IS NULL AND payload_binary IS NULL)"

// Each of these is one or more queries for a WITH clause, which erase the rows whose ctids are in the query "chosen".
// The query "erased" has a row for each.
const (
	isChosen        = "ctid = ANY (ARRAY(SELECT ctid FROM chosen))"
	deleteScheduled = "erased AS (DELETE FROM public.outbox_scheduled WHERE " + isChosen + " RETURNING 1)"
	// The inbox keeps its record of a deleted message, by which it recognises a duplicate.
	deleteParked = "erased AS (DELETE FROM public.outbox_parked WHERE " + isChosen + " RETURNING 1)"
	blankHistory = `erased AS (
		UPDATE public.outbox_history
		SET payload = NULL, payload_binary = NULL, headers = NULL, traceparent = NULL, tracestate = NULL, last_error = NULL
		WHERE ` + isChosen + ` RETURNING 1)`

	keptColumns = `sequence, id, created_at, schema_version, attempts, topic, aggregate_type, aggregate_id,
		event_type, content_type, replay_of`
	// A trigger frees the key of a deleted dead letter. This frees that of an event which was waiting for a retry.
	discardBlank = `erased AS (
		DELETE FROM public.outbox_events WHERE ` + isChosen + ` RETURNING ` + keptColumns + `
	), freed AS (
		UPDATE public.outbox_holds SET due_at = clock_timestamp()
		WHERE (aggregate_id, topic, sequence) IN (SELECT aggregate_id, topic, sequence FROM erased)
	), kept AS (
		INSERT INTO public.outbox_history (` + keptColumns + `, discarded) SELECT *, true FROM erased)`
)

// erasePass is a set of rows, and the change that erases them.
type erasePass struct {
	rows   rowSet
	change string
}

var erasePasses = map[driver.EraseRows]erasePass{
	driver.ScheduledRows:     {rowsByStatus[driver.Scheduled], deleteScheduled},
	driver.PendingRows:       {rowsByStatus[driver.Pending], discardBlank},
	driver.DeadRows:          {rowsByStatus[driver.Dead], discardBlank},
	driver.AllEventRows:      {rows: rowSet{eventsTable, "true"}},
	driver.HistoryRows:       {rowSet{historyTable, "NOT " + isErased}, blankHistory},
	driver.WaitingParkedRows: {rowSet{parkedTable, "due_at IS NOT NULL"}, deleteParked},
	driver.GivenUpParkedRows: {rowSet{parkedTable, "due_at IS NULL"}, deleteParked},
	driver.AllParkedRows:     {rows: rowSet{parkedTable, "true"}},
}

// Erase goes through the tables in the order in which an event does.
func (d *Driver) Erase(ctx context.Context, options driver.EraseOptions) (driver.EraseResult, error) {
	run := func(ctx context.Context, rows driver.EraseRows, countOnly bool) (done, locked int64, err error) {
		pass := erasePasses[rows]
		err = d.walkMatches(ctx, pass.rows, options, func(ids []pgtype.UUID) error {
			if countOnly {
				done += int64(len(ids))
				return nil
			}
			erased, left, err := d.eraseRows(ctx, pass, options, ids)
			done, locked = done+erased, locked+left
			return err
		})
		return done, locked, err
	}
	return driver.EraseInOrder(ctx, options, run)
}

// matchingErase returns the condition for the rows of a set that an erase is meant for.
func matchingErase(rows rowSet, options driver.EraseOptions) condition {
	c := selecting(rows.table, rows.state, driver.Selection{AggregateID: options.AggregateID, Topic: options.Topic})
	switch {
	case options.Header == "":
		return c
	case rows.table == parkedTable:
		return c.and(`((?::bytea[])[1], (?::bytea[])[2]) IN (SELECT * FROM unnest(header_names, header_values))`,
			[][]byte{[]byte(options.Header), []byte(options.HeaderValue)})
	}
	return c.and("headers ->> (?::text[])[1] = (?::text[])[2]", []string{options.Header, options.HeaderValue})
}

// walkMatches passes the id of each matching row to found, some at a time. Rows of one id are in the same window.
func (d *Driver) walkMatches(
	ctx context.Context, rows rowSet, options driver.EraseOptions, found func(ids []pgtype.UUID) error,
) error {
	// A window is the next so many rows of the set, whether or not they match. But history has an index
	// on the aggregate id, so there the window takes only the matches.
	matching, inWindow := matchingErase(rows, options), rows.state
	if rows.table == historyTable && options.AggregateID != "" {
		inWindow = matching.sql()
	}
	// The walk ends at the first window that is not full. Waiting for an empty one would chase new rows for ever.
	for after, seen := (pgtype.UUID{}), eraseWindow; seen >= eraseWindow; {
		window := sqlOf(fmt.Sprintf(`
			WITH seen AS MATERIALIZED (
				SELECT id, %s AS matches FROM %s WHERE %s AND ($%d::uuid IS NULL OR id > $%[4]d)
				ORDER BY id FETCH FIRST %d ROWS WITH TIES)
			SELECT ARRAY(SELECT id FROM seen WHERE matches), (SELECT id FROM seen ORDER BY id DESC LIMIT 1), count(*) FROM seen`,
			matching.sql(), rows.table, inWindow, len(matching.args)+1, eraseWindow),
			append(slices.Clip(matching.args), after)...)
		var ids []pgtype.UUID
		if err := d.transact(ctx, window.into(&ids, &after, &seen)); err != nil {
			return err
		}
		for step := range slices.Chunk(ids, eraseStep) {
			if err := found(step); err != nil {
				return err
			}
		}
	}
	return nil
}

// eraseRows erases those rows of some ids that still match, and counts those that it could not, because they are locked.
func (d *Driver) eraseRows(
	ctx context.Context, pass erasePass, options driver.EraseOptions, ids []pgtype.UUID,
) (erased, locked int64, err error) {
	matching := matchingErase(pass.rows, options).and("id = ANY (?::uuid[])", ids)
	from := "FROM " + string(pass.rows.table) + " WHERE {where}"
	for {
		err := d.transact(ctx,
			matching.in("WITH chosen AS (SELECT ctid "+from+" FOR UPDATE SKIP LOCKED), "+pass.change+
				" SELECT count(*) FROM erased").into(&erased),
			matching.in("SELECT count(*) "+from).into(&locked))
		if err == nil {
			return erased, locked, nil
		}
		// A relay locks holds in another order. After a deadlock, our rollback has let it finish.
		if sqlState(err) != pgerrcode.DeadlockDetected {
			return 0, 0, err
		}
	}
}
