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

// inserts holds the two forms of the enqueue statement. All their arguments are strings or
// nil, which every driver and pgx exec mode sends the same way. Rows that come with their
// size are not checked again by the table.
type inserts struct{ one, many string }

// row is an event's arguments, in the order of inputs. An empty one is null.
type row [len(inputs)]string

// inputs are the columns that differ from event to event. Each %s is an argument.
var inputs = [...]struct{ column, value string }{
	{"aggregate_id", "%s::text"}, {"id", "%s::uuid"}, {"aggregate_type", "%s::text"}, {"event_type", "%s::text"}, {"topic", "%s::text"},
	{"schema_version", "%s::integer"}, {"content_type", "%s::text"}, {"headers", "%s::jsonb"}, {"payload", "%s::json"},
	{"payload_binary", "%s::text::bytea"}, {"checked_size", "%s::integer"},
}

func newInserts(names names, lockKeys bool) inserts {
	var columns, scalars, elements, arrays []string
	for i, input := range inputs {
		argument := fmt.Sprint("$", i+1)
		columns, arrays = append(columns, input.column), append(arrays, argument+"::text::text[]")
		scalars, elements = append(scalars, fmt.Sprintf(input.value, argument)), append(elements, fmt.Sprintf(input.value, "nullif("+input.column+", '')"))
	}
	insert := fmt.Sprintf("INSERT INTO public.outbox_events (traceparent, tracestate, %s) SELECT $%d::text, $%d::text, ",
		strings.Join(columns, ", "), len(inputs)+1, len(inputs)+2)
	one := insert + strings.Join(scalars, ", ")
	many := insert + fmt.Sprintf("%s FROM unnest(%s) WITH ORDINALITY AS e(%s)", strings.Join(elements, ", "), strings.Join(arrays, ", "), strings.Join(columns, ", "))
	if lockKeys {
		// A subquery that needs no row runs once, before any row draws its sequence.
		one += " WHERE (SELECT public.outbox_lock_keys($1::text))"
		many += " WHERE (SELECT public.outbox_lock_keys(VARIADIC $1::text::text[]))"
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
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	const maxTraceStateBytes = 1024
	if len(trace[outbox.HeaderTraceState]) > maxTraceStateBytes {
		// It comes from the request, which must not be able to fail the transaction. W3C allows dropping it.
		delete(trace, outbox.HeaderTraceState)
	}
	args := make([]any, len(values)+2)
	for i, value := range append(values[:], trace[outbox.HeaderTraceParent], trace[outbox.HeaderTraceState]) {
		if value != "" {
			args[i] = value
		}
	}
	return sql, args, nil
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
		payloadHex = `\x` + hex.EncodeToString(event.Payload)
	}
	return row{
		event.AggregateID, event.ID.String(), event.AggregateType, event.Type, event.Destination(),
		strconv.Itoa(cmp.Or(event.SchemaVersion, 1)), event.ContentType, string(headers), payload,
		payloadHex, strconv.Itoa(len(event.Payload) + len(headers) + len(event.AggregateID)),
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
