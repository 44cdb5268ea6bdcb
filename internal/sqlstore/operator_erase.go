package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// eraseWindow is how many rows one query of an erase reads. No index finds a header's value, so the headers are compared here.
const eraseWindow = 10_000

// erasePass is a set of rows, and the change that erases them.
type erasePass struct {
	rows  rowSet
	apply change
}

func (d *Driver) erasePasses() map[driver.EraseRows]erasePass {
	const blank = "payload = NULL, payload_binary = NULL, headers = NULL, " +
		"traceparent = NULL, tracestate = NULL, last_error = NULL"
	return map[driver.EraseRows]erasePass{
		driver.ScheduledRows: {scheduledRows, d.deleting(scheduledTable)},
		driver.PendingRows:   {pendingRows, d.discarding("")},
		driver.DeadRows:      {deadRows, d.discarding("")},
		driver.AllEventRows:  {rows: rowSet{eventsTable, "TRUE"}},
		driver.HistoryRows:   {rowSet{historyTable, "NOT " + isErased}, setting(historyTable, blank)},
		// The inbox keeps its record of a deleted message, by which it recognises a duplicate.
		driver.WaitingParkedRows: {rowSet{parkedTable, "due_at IS NOT NULL"}, d.deleting(parkedTable)},
		driver.GivenUpParkedRows: {rowSet{parkedTable, "due_at IS NULL"}, d.deleting(parkedTable)},
		driver.AllParkedRows:     {rows: rowSet{parkedTable, "TRUE"}},
	}
}

// Erase goes through the tables in the order in which an event does.
func (d *Driver) Erase(ctx context.Context, options driver.EraseOptions) (driver.EraseResult, error) {
	passes := d.erasePasses()
	run := func(ctx context.Context, rows driver.EraseRows, countOnly bool) (done, locked int64, err error) {
		t := passes[rows].rows.table
		where := d.matching(passes[rows].rows, driver.Selection{AggregateID: options.AggregateID, Topic: options.Topic})
		err = d.walkMatches(ctx, t, where, options, func(keys []int64) error {
			if countOnly {
				done += int64(len(keys))
				return nil
			}
			erased, err := d.changeFree(ctx, t, keys, where, passes[rows].apply)
			if done += erased; err != nil || erased == int64(len(keys)) {
				return err
			}
			left, err := d.count(ctx, t, t.key+" IN ("+numbers(keys)+") AND "+where)
			locked += left
			return err
		})
		return done, locked, err
	}
	return driver.EraseInOrder(ctx, options, run)
}

// walkMatches passes to found, some at a time, the keys of the rows that meet a condition and have the options' header, if any.
func (d *Driver) walkMatches(
	ctx context.Context, t table, where string, options driver.EraseOptions, found func(keys []int64) error,
) error {
	headersColumn := "NULL"
	if options.Header != "" {
		headersColumn = d.syntax.AsBytes("headers")
	}
	// The walk ends at the first window that is not full. Waiting for an empty one would chase new rows for ever.
	for after, seen := int64(0), eraseWindow; seen == eraseWindow; {
		query := fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s AND %[1]s > %[5]d ORDER BY %[1]s LIMIT %[6]d",
			t.key, headersColumn, t.name, where, after, eraseWindow)
		var keys []int64
		seen = 0
		err := d.Use(ctx, func(c Conn) error {
			return c.Each(ctx, query, func(rows *sql.Rows) error {
				var headers []byte
				err := rows.Scan(&after, &headers)
				if seen++; options.Header == "" || headerOf(t, headers, options.Header) == options.HeaderValue {
					keys = append(keys, after)
				}
				return err
			})
		})
		if err != nil {
			return err
		}
		for some := range slices.Chunk(keys, step) {
			if err := found(some); err != nil {
				return err
			}
		}
	}
	return nil
}

// headerOf returns one header from a row's headers column, or "" if it is not there.
func headerOf(t table, column []byte, name string) string {
	if t == parkedTable {
		var headers parkedHeaders
		_ = headers.Scan(column) // Only the inbox writes this column.
		return headers[name]
	}
	// A writer of plain SQL may have given a number, such as a person's id, which must be found too.
	var headers map[string]json.RawMessage
	var text string
	if json.Unmarshal(column, &headers) == nil && json.Unmarshal(headers[name], &text) == nil {
		return text
	}
	return string(headers[name])
}
