package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// Now reads the database's clock.
func (d *Driver) Now(ctx context.Context) (now time.Time, _ error) {
	err := d.Use(ctx, func(c Conn) error {
		_, err := c.One(ctx, "SELECT "+asText(d.now()), timeInto(&now))
		return err
	})
	return now, err
}

var rowsByStatus = map[driver.EventStatus]rowSet{
	driver.Pending: pendingRows, driver.Dead: deadRows, driver.Scheduled: scheduledRows,
	driver.Published: {historyTable, "NOT discarded AND replay_of IS NULL"},
	driver.Replayed:  {historyTable, "NOT discarded AND replay_of IS NOT NULL"},
	driver.Discarded: {historyTable, "discarded"},
}

// rowsFor returns where to search.
func rowsFor(lookup driver.Lookup) []rowSet {
	anywhere := []rowSet{{eventsTable, "TRUE"}, {historyTable, "TRUE"}}
	switch {
	case lookup.Consumer != "":
		return []rowSet{parkedRowsFor(lookup)}
	case lookup.Failing:
		return []rowSet{failingRows}
	case lookup.Status != "":
		return []rowSet{rowsByStatus[lookup.Status]}
	case len(lookup.IDs) > 0 || lookup.ScheduleName != "":
		return append(anywhere, scheduledRows)
	}
	return anywhere
}

// Events returns up to the limit from each table that it searches. It reads them all in one
// snapshot, or an event that is being published could show up twice.
func (d *Driver) Events(ctx context.Context, lookup driver.Lookup) (events []driver.StoredEvent, _ error) {
	err := d.Use(ctx, func(c Conn) error {
		return d.engine.InSnapshot(ctx, c, func() error {
			for _, rows := range rowsFor(lookup) {
				found, err := d.search(ctx, c, rows, lookup)
				if events = append(events, found...); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return events, err
}

// search first finds the rows' keys, so that MySQL never has to sort payloads, for which it may lack the memory.
func (d *Driver) search(ctx context.Context, c Conn, rows rowSet, lookup driver.Lookup) (events []driver.StoredEvent, _ error) {
	t, direction := rows.table, " DESC"
	if !lookup.Since.IsZero() {
		direction = ""
	}
	order := map[table]string{
		historyTable: "finished_at" + direction + ", number" + direction, scheduledTable: "deliver_at, number",
	}[t]
	keys, err := Column[int64](ctx, c, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d",
		t.key, t.name, d.matching(rows, lookup.Selection), cmp.Or(order, t.key+direction), lookup.Limit))
	if err != nil {
		return nil, err
	}
	err = d.eachStored(ctx, c, t, keys, lookup.WithPayloads, func(event driver.StoredEvent) error {
		events = append(events, event)
		return nil
	})
	return events, err
}

// eachStored passes the rows that have some keys to a function, in the order of the keys.
func (d *Driver) eachStored(
	ctx context.Context, c Conn, t table, keys []int64, withPayloads bool, take func(driver.StoredEvent) error,
) error {
	if len(keys) == 0 {
		return nil
	}
	columns, scan := d.storedColumns(t, withPayloads), scanStored
	if t == parkedTable {
		columns, scan = parkedColumns(withPayloads), scanParked
	}
	query := "SELECT " + columns + " FROM " + d.engine.InOrder(t.name, t.key, keys) + " ORDER BY listed.place"
	return c.Each(ctx, query, func(rows *sql.Rows) error {
		event, err := scan(rows, withPayloads)
		if err != nil {
			return err
		}
		return take(event)
	})
}

// progressColumns has, for each table of events, the start of what [scanStored] reads: the sequence, the status, the
// attempts, the last error, the name, and the times of creation, finishing and delivery.
var progressColumns = map[table]string{
	eventsTable: `COALESCE(replay_of, sequence), CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END,
		attempts, last_error, NULL, ` + asText("created_at") + ", " + asText("dead_at") + ", NULL",
	historyTable: `COALESCE(replay_of, sequence),
		CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END,
		attempts, last_error, NULL, ` + asText("created_at") + ", " + asText("finished_at") + ", NULL",
	scheduledTable: "0, 'scheduled', 0, NULL, name, " + asText("scheduled_at") + ", NULL, " + asText("deliver_at"),
}

func (d *Driver) storedColumns(t table, withPayloads bool) string {
	content := "NULL, payload_binary IS NOT NULL, NULL"
	if withPayloads {
		content = d.contentColumns()
	}
	columns := []string{progressColumns[t], "destination", identityColumns, "traceparent, tracestate", isErased, content}
	return strings.Join(columns, ", ")
}

func scanStored(rows *sql.Rows, withPayloads bool) (e driver.StoredEvent, _ error) {
	var headers, payload []byte
	var isBinary bool
	err := rows.Scan(&e.Sequence, &e.Status, &e.Attempts, textInto(&e.LastError), textInto(&e.ScheduleName),
		timeInto(&e.CreatedAt), timeInto(&e.FinishedAt), timeInto(&e.DeliverAt), &e.Topic,
		&e.ID, textInto(&e.AggregateType), &e.AggregateID, &e.Type, &e.SchemaVersion, textInto(&e.ContentType),
		textInto(&e.TraceParent), textInto(&e.TraceState), &e.Erased, &headers, &isBinary, &payload)
	if strings.HasPrefix(e.ScheduleName, "\x00") {
		e.ScheduleName = "" // On MySQL the name is the primary key, so an event without one has a name that no user can give.
	}
	if isBinary || e.Erased {
		e.ContentType = cmp.Or(e.ContentType, driver.BinaryContentType)
	} else {
		e.ContentType, e.Payload = cmp.Or(e.ContentType, outbox.ContentTypeJSON), string(payload)
	}
	if isBinary && withPayloads {
		e.PayloadBinary = append([]byte{}, payload...)
	}
	e.SetHeaders(headers)
	return e, err
}
