package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// This file lets an operator see and change the messages that consumers' inboxes have parked: stored
// in a table, because they could not be handled yet.

// parkedStates has no entry for a message that has been handled, which leaves the table.
var parkedStates = map[driver.EventStatus]string{
	"": "TRUE", driver.Pending: "due_at IS NOT NULL", driver.Dead: "dead_at IS NOT NULL",
	driver.Discarded: "discarded_at IS NOT NULL",
}

func parkedRowsFor(lookup driver.Lookup) rowSet {
	if lookup.Failing {
		return rowSet{parkedTable, "due_at IS NOT NULL AND attempts > 0"}
	}
	return rowSet{parkedTable, cmp.Or(parkedStates[lookup.Status], "FALSE")}
}

// parkedColumns lists what [scanParked] reads. Headers are always among them, since some of an event's fields are there.
func parkedColumns(withPayloads bool) string {
	payload := "NULL"
	if withPayloads {
		payload = "payload"
	}
	return `consumer, id, sequence, destination, aggregate_id, event_type, attempts, last_error,
		CASE WHEN due_at IS NOT NULL THEN 'pending' WHEN dead_at IS NOT NULL THEN 'dead' ELSE 'discarded' END, ` +
		asText("created_at") + ", " + asText("COALESCE(dead_at, discarded_at)") + ", headers, " + payload
}

func scanParked(rows *sql.Rows, withPayloads bool) (e driver.StoredEvent, _ error) {
	var headers parkedHeaders
	err := rows.Scan(&e.Consumer, &e.ID, &e.Sequence, &e.Topic, &e.AggregateID, &e.Type, &e.Attempts, textInto(&e.LastError),
		&e.Status, timeInto(&e.CreatedAt), timeInto(&e.FinishedAt), &headers, &e.PayloadBinary)
	e.CompleteParked(headers, withPayloads)
	return e, err
}

// changeableParked is a consumer's dead letters or, if the selection names ids, its parked messages in any state.
func changeableParked(selection driver.Selection) rowSet {
	if len(selection.IDs) > 0 {
		return rowSet{parkedTable, "TRUE"}
	}
	return rowSet{parkedTable, parkedStates[driver.Dead]}
}

func (d *Driver) retryParked() change {
	return setting(parkedTable, "due_at = "+d.now()+", dead_at = NULL, discarded_at = NULL, holds_key = TRUE, attempts = 0")
}

func (d *Driver) discardParked() change {
	return setting(parkedTable, "due_at = NULL, dead_at = NULL, discarded_at = "+d.now()+", holds_key = FALSE")
}

// InboxRecords hops through the primary key from one consumer to the next, since the key does not start with the id.
func (d *Driver) InboxRecords(ctx context.Context, ids []uuid.UUID) (records []driver.InboxRecord, _ error) {
	err := d.Use(ctx, func(c Conn) error {
		for consumer := ""; ; {
			found, err := c.One(ctx,
				"SELECT consumer FROM outbox_inbox WHERE consumer > "+d.syntax.Text(consumer)+" ORDER BY consumer LIMIT 1",
				&consumer)
			if err != nil || !found {
				return err
			}
			query := fmt.Sprintf("SELECT consumer, id, %s FROM outbox_inbox WHERE consumer = %s AND id IN (%s)",
				asText("received_at"), d.syntax.Text(consumer), idList(ids))
			own, err := Rows(ctx, c, query, func(i *driver.InboxRecord) []any {
				return []any{&i.Consumer, &i.ID, timeInto(&i.At)}
			})
			if records = append(records, own...); err != nil {
				return err
			}
		}
	})
	return records, err
}
