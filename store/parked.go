package store

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox"
)

// This file is the operator's side of the messages that inboxes have parked.

func parkedPart(query Query) part {
	where := cmp.Or(map[EventStatus]string{
		"": "true", Pending: "due_at IS NOT NULL", Dead: "dead_at IS NOT NULL", Discarded: "discarded_at IS NOT NULL",
	}[query.Status], "false")
	if query.Failing {
		where = "due_at IS NOT NULL AND attempts > 0"
	}
	return part{table: parkedTable, where: where}
}

func parkedColumns(withContent bool) (string, func(pgx.Row) (StoredEvent, error)) {
	columns := `consumer, id, sequence, CASE WHEN due_at IS NOT NULL THEN 'pending' WHEN dead_at IS NOT NULL THEN 'dead' ELSE 'discarded' END,
		topic, aggregate_id, event_type, created_at, coalesce(dead_at, discarded_at), attempts, coalesce(last_error, ''), header_names, header_values,
		CASE WHEN ` + strconv.FormatBool(withContent) + ` THEN payload END`
	return columns, func(row pgx.Row) (StoredEvent, error) {
		var e StoredEvent
		var finishedAt pgtype.Timestamptz
		var names, values [][]byte
		err := row.Scan(&e.Consumer, &e.ID, &e.Sequence, &e.Status, &e.Topic, &e.AggregateID, &e.Type, &e.CreatedAt, &finishedAt,
			&e.Attempts, &e.LastError, &names, &values, &e.PayloadBinary)
		e.CreatedAt, e.FinishedAt = e.CreatedAt.UTC(), finishedAt.Time.UTC()
		headers := asHeaders(names, values)
		e.AggregateType, e.ContentType = headers[outbox.HeaderAggregateType], headers[outbox.HeaderContentType]
		e.TraceParent, e.TraceState = headers[outbox.HeaderTraceParent], headers[outbox.HeaderTraceState]
		e.SchemaVersion, _ = strconv.Atoi(cmp.Or(headers[outbox.HeaderSchemaVersion], "1")) // A stranger's may be anything, and shows as 0.
		if withContent {
			e.Headers = headers
		}
		if utf8.Valid(e.PayloadBinary) && json.Valid(e.PayloadBinary) {
			e.Payload, e.PayloadBinary = string(e.PayloadBinary), nil
		}
		return e, err
	}
}

func chosenParked(filter Filter) condition {
	if len(filter.IDs) > 0 {
		return filter.on(parkedTable, "true")
	}
	return filter.on(parkedTable, "dead_at IS NOT NULL")
}

func (s *Store) changeParked(ctx context.Context, filter Filter, assignments string) (changed int64, err error) {
	if filter, err = s.resolve(ctx, filter); err != nil {
		return 0, err
	}
	err = s.transact(ctx, chosenParked(filter).in(`
		WITH changed AS (UPDATE public.outbox_parked SET `+assignments+` WHERE {where} RETURNING 1) SELECT count(*) FROM changed`).into(&changed))
	return changed, err
}
