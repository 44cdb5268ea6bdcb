package postgres

import (
	"context"
	"strconv"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// This file lets an operator see and change the messages that consumers' inboxes have parked: stored
// in a table, because they could not be handled yet.

func parkedRowsFor(lookup driver.Lookup) rowSet {
	if lookup.Failing {
		return rowSet{parkedTable, "due_at IS NOT NULL AND attempts > 0"}
	}
	switch lookup.Status {
	case "":
		return rowSet{parkedTable, "true"}
	case driver.Pending:
		return rowSet{parkedTable, "due_at IS NOT NULL"}
	case driver.Dead:
		return rowSet{parkedTable, "dead_at IS NOT NULL"}
	case driver.Discarded:
		return rowSet{parkedTable, "discarded_at IS NOT NULL"}
	default: // A message that has been handled leaves the table.
		return rowSet{parkedTable, "false"}
	}
}

// parkedColumns lists what [scanParked] reads. Headers are always among them, since some of an event's fields are there.
func parkedColumns(withPayloads bool) string {
	return `consumer, id, sequence,
		CASE WHEN due_at IS NOT NULL THEN 'pending' WHEN dead_at IS NOT NULL THEN 'dead' ELSE 'discarded' END,
		topic, aggregate_id, event_type, created_at, coalesce(dead_at, discarded_at), attempts, coalesce(last_error, ''),
		header_names, header_values, CASE WHEN ` + strconv.FormatBool(withPayloads) + ` THEN payload END`
}

func scanParked(row pgx.Row, withPayloads bool, further ...any) (driver.StoredEvent, error) {
	var e driver.StoredEvent
	var finishedAt pgtype.Timestamptz
	var names, values [][]byte
	err := row.Scan(append([]any{
		&e.Consumer, &e.ID, &e.Sequence, &e.Status, &e.Topic, &e.AggregateID, &e.Type, &e.CreatedAt, &finishedAt,
		&e.Attempts, &e.LastError, &names, &values, &e.PayloadBinary,
	}, further...)...)
	e.CreatedAt, e.FinishedAt = e.CreatedAt.UTC(), finishedAt.Time.UTC()
	e.CompleteParked(asHeaders(names, values), withPayloads)
	return e, err
}

// selectingParked selects a consumer's dead letters or, if the selection names ids, its parked messages in any state.
func selectingParked(selection driver.Selection) condition {
	if len(selection.IDs) > 0 {
		return selecting(parkedTable, "true", selection)
	}
	return selecting(parkedTable, "dead_at IS NOT NULL", selection)
}

// These are the SET clauses with which [Driver.changeParked] retries or discards a message.
const (
	retryParked   = "due_at = clock_timestamp(), dead_at = NULL, discarded_at = NULL, holds_key = true, attempts = 0"
	discardParked = "due_at = NULL, dead_at = NULL, discarded_at = clock_timestamp(), holds_key = false"
)

func (d *Driver) changeParked(ctx context.Context, selection driver.Selection, assignments string) (changed int64, err error) {
	err = d.transact(ctx, selectingParked(selection).in(`
		WITH changed AS (UPDATE public.outbox_parked SET `+assignments+` WHERE {where} RETURNING 1)
		SELECT count(*) FROM changed`).into(&changed))
	return changed, err
}

// inboxRecordsSQL hops through the primary key from one consumer to the next, since the key does not start with the id.
const inboxRecordsSQL = `
	WITH RECURSIVE names AS (
		SELECT min(consumer) AS name FROM public.outbox_inbox
		UNION ALL
		SELECT (SELECT min(consumer) FROM public.outbox_inbox WHERE consumer > name) FROM names WHERE name IS NOT NULL
	)
	SELECT name, wanted.id, i.received_at FROM names, unnest($1::uuid[]) wanted(id), LATERAL (
		SELECT received_at FROM public.outbox_inbox WHERE consumer = name AND id = wanted.id OFFSET 0) i`

// InboxRecords costs a look-up for each consumer and id.
func (d *Driver) InboxRecords(ctx context.Context, ids []uuid.UUID) (records []driver.InboxRecord, _ error) {
	query := sqlOf(inboxRecordsSQL, asUUIDs(ids))
	err := d.transact(ctx, indexesOnly, query.each(collect(&records, func(i *driver.InboxRecord) []any {
		return []any{&i.Consumer, &i.ID, &i.At}
	})))
	return records, err
}
