package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outbox/outbox"
)

// inserts holds the two forms of the enqueue statement. All their arguments are
// strings, the one type that every driver and pgx exec mode sends the same way.
type inserts struct{ one, many string }

// row is an event's arguments, in the order of the statement's input columns.
type row [10]string

func newInserts(names names, lockKeys bool) inserts {
	const insert = `INSERT INTO public.outbox_events (id, aggregate_type, aggregate_id, event_type, topic,
	schema_version, content_type, headers, payload, payload_binary, traceparent, tracestate)
SELECT id::uuid, nullif(aggregate_type, ''), aggregate_id, event_type, nullif(topic, ''),
	schema_version::integer, nullif(content_type, ''), nullif(headers, '')::jsonb, nullif(payload, '')::json,
	CASE WHEN payload = '' THEN decode(payload_hex, 'hex') END, nullif($11::text, ''), nullif($12::text, '')
FROM %s AS e(id, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, payload, payload_hex)`
	var scalars, arrays []string
	for i := range len(row{}) {
		scalars = append(scalars, fmt.Sprintf("$%d::text", i+1))
		arrays = append(arrays, fmt.Sprintf("$%d::text::text[]", i+1))
	}
	one := fmt.Sprintf(insert, "(SELECT "+strings.Join(scalars, ", ")+")")
	many := fmt.Sprintf(insert, "unnest("+strings.Join(arrays, ", ")+") WITH ORDINALITY")
	if lockKeys {
		// A subquery that needs no row runs once, before any row draws its sequence.
		one += " WHERE (SELECT public.outbox_lock_keys($3::text))"
		many += " WHERE (SELECT public.outbox_lock_keys(VARIADIC $3::text::text[]))"
	}
	return inserts{one: names.apply(one), many: names.apply(many + " ORDER BY ordinality")}
}

func (in inserts) build(ctx context.Context, events []outbox.Event) (string, []any, error) {
	rows := make([]row, len(events))
	for i, event := range events {
		var err error
		if rows[i], err = newRow(event); err != nil {
			return "", nil, err
		}
	}
	sql, values := in.one, rows[0]
	if len(rows) > 1 {
		sql, values = in.many, asArrays(rows)
	}
	args := make([]any, 0, len(values)+2)
	for _, value := range values {
		args = append(args, value)
	}
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	const maxTraceStateBytes = 1024
	if len(trace[outbox.HeaderTraceState]) > maxTraceStateBytes {
		// It comes from the request, which must not be able to fail the transaction. W3C allows dropping it.
		delete(trace, outbox.HeaderTraceState)
	}
	return sql, append(args, trace[outbox.HeaderTraceParent], trace[outbox.HeaderTraceState]), nil
}

func newRow(event outbox.Event) (row, error) {
	var err error
	if event.ID == uuid.Nil {
		if event.ID, err = uuid.NewV7(); err != nil {
			return row{}, fmt.Errorf("outbox: make an event id: %w", err)
		}
	}
	var headers []byte
	if len(event.Headers) > 0 {
		if headers, err = json.Marshal(event.Headers); err != nil {
			return row{}, fmt.Errorf("outbox: encode headers: %w", err)
		}
	}
	var payload, payloadHex string
	if event.IsJSON() {
		payload = string(event.Payload)
	} else {
		payloadHex = hex.EncodeToString(event.Payload)
	}
	return row{
		event.ID.String(), event.AggregateType, event.AggregateID, event.Type, event.Topic,
		strconv.Itoa(cmp.Or(event.SchemaVersion, 1)), event.ContentType, string(headers), payload, payloadHex,
	}, nil
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// asArrays turns each column into a PostgreSQL array literal.
func asArrays(rows []row) (arrays row) {
	elements := make([]string, len(rows))
	for column := range arrays {
		for i := range rows {
			elements[i] = arrayEscaper.Replace(rows[i][column])
		}
		arrays[column] = `{"` + strings.Join(elements, `","`) + `"}`
	}
	return arrays
}
