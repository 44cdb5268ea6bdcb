package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// Now reads the server's clock.
func (d *Driver) Now(ctx context.Context) (now time.Time, err error) {
	err = d.transact(ctx, sqlOf("SELECT clock_timestamp()").into(&now))
	return now, err
}

// rowSet is the rows of one table that are in some state, which is given as an SQL condition.
type rowSet struct {
	table table
	state string
}

// isFailing holds for a row of the events table that has failed and is not yet a dead letter, and
// for whose retry the later events of its key are waiting.
const isFailing = "dead_at IS NULL AND last_error IS NOT NULL AND sequence IN (SELECT sequence FROM public.outbox_holds)"

var rowsByStatus = map[driver.EventStatus]rowSet{
	driver.Pending:   {eventsTable, "dead_at IS NULL"},
	driver.Dead:      {eventsTable, "dead_at IS NOT NULL"},
	driver.Published: {historyTable, "NOT discarded AND replay_of IS NULL"},
	driver.Discarded: {historyTable, "discarded"},
	driver.Replayed:  {historyTable, "NOT discarded AND replay_of IS NOT NULL"},
	driver.Scheduled: {scheduledTable, "true"},
}

// rowsFor returns where to search. Pending events and dead letters are searched apart, since each has its own indexes.
func rowsFor(lookup driver.Lookup) []rowSet {
	switch {
	case lookup.Consumer != "":
		return []rowSet{parkedRowsFor(lookup)}
	case lookup.Failing:
		return []rowSet{{eventsTable, isFailing}}
	case lookup.Status != "":
		return []rowSet{rowsByStatus[lookup.Status]}
	}
	rows := []rowSet{rowsByStatus[driver.Pending], rowsByStatus[driver.Dead], {historyTable, "true"}}
	if len(lookup.IDs) > 0 || lookup.ScheduleName != "" {
		rows = append(rows, rowsByStatus[driver.Scheduled])
	}
	return rows
}

// Events returns up to the limit from each set of rows that it searches.
func (d *Driver) Events(ctx context.Context, lookup driver.Lookup) ([]driver.StoredEvent, error) {
	direction := " DESC"
	if !lookup.Since.IsZero() {
		direction = ""
	}
	var events []driver.StoredEvent
	// All tables are read in one snapshot, or an event that is being published could show up twice.
	statements := []statement{sqlOf("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")}
	for _, rows := range rowsFor(lookup) {
		order := "e.sequence" + direction
		columns, scan := readerOf(rows.table, lookup.WithPayloads)
		switch rows.table {
		case historyTable:
			order = "e.finished_at" + direction + ", " + order
		case scheduledTable:
			order = "e.deliver_at, e.number"
		default:
		}
		query := fmt.Sprintf("SELECT %s FROM %s e WHERE {where} ORDER BY %s LIMIT %d", columns, rows.table, order, lookup.Limit)
		matching := selecting(rows.table, rows.state, lookup.Selection)
		statements = append(statements, matching.in(query).each(func(row pgx.Row) error {
			event, err := scan(row)
			events = append(events, event)
			return err
		}))
	}
	if err := d.transact(ctx, statements...); err != nil {
		return nil, err
	}
	return events, nil
}

// scanEvent reads an event's columns, and then any further ones.
type scanEvent func(row pgx.Row, further ...any) (driver.StoredEvent, error)

// readerOf returns the columns of a table's events, and the function that reads them.
func readerOf(t table, withPayloads bool) (columns string, scan scanEvent) {
	switch t {
	case scheduledTable:
		return scheduledColumns(withPayloads), scanScheduled
	case parkedTable:
		return parkedColumns(withPayloads), func(row pgx.Row, further ...any) (driver.StoredEvent, error) {
			return scanParked(row, withPayloads, further...)
		}
	default:
		return storedColumns(t, withPayloads), scanStored
	}
}

// storedColumns lists what [scanStored] reads, from the events table or from history.
func storedColumns(t table, withPayloads bool) string {
	state := "CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END, dead_at"
	if t == historyTable {
		state = "CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END, finished_at"
	}
	return `id, coalesce(replay_of, sequence), ` + state + `, created_at, attempts, coalesce(last_error, ''), ` +
		contentColumns(withPayloads)
}

// contentColumns is the end of what [scanStored] reads, which is the same in every table of events.
func contentColumns(withPayloads bool) string {
	content := "NULL::text, '', NULL::bytea"
	if withPayloads {
		content = "headers::text, coalesce(payload::text, ''), payload_binary"
	}
	return `topic, coalesce(aggregate_type, ''), aggregate_id, event_type, schema_version,
		coalesce(nullif(content_type, ''),
		         CASE WHEN payload IS NULL THEN '` + driver.BinaryContentType + `' ELSE 'application/json' END),
		coalesce(traceparent, ''), coalesce(tracestate, ''), ` + isErased + `, ` + content
}

// scanStored reads [storedColumns], and then any further columns.
func scanStored(row pgx.Row, further ...any) (driver.StoredEvent, error) {
	var e driver.StoredEvent
	var createdAt, finishedAt pgtype.Timestamptz
	var headers []byte
	err := row.Scan(append([]any{
		&e.ID, &e.Sequence, &e.Status, &finishedAt, &createdAt, &e.Attempts, &e.LastError,
		&e.Topic, &e.AggregateType, &e.AggregateID, &e.Type, &e.SchemaVersion, &e.ContentType,
		&e.TraceParent, &e.TraceState, &e.Erased, &headers, &e.Payload, &e.PayloadBinary,
	}, further...)...)
	e.CreatedAt, e.FinishedAt = createdAt.Time.UTC(), finishedAt.Time.UTC()
	if year := e.CreatedAt.Year(); year < 1 || year > 9999 {
		e.CreatedAt = time.Time{} // The row got past the table's check, and JSON cannot hold such a time.
	}
	e.SetHeaders(headers)
	return e, err
}
