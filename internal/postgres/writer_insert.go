package postgres

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// Enqueue has two INSERT statements, whatever the number of events. The first takes one event's columns as
// arguments. The second takes an array for each column, such as {"order-1","order-2"} for aggregate_id,
// and unnests them in order. Every argument is a string or nil, which all database/sql drivers and all of
// pgx's exec modes send alike.
//
// Both set checked_size, the event's size in bytes, and a value above 0 tells the table's trigger
// that the row has been validated already.

// inserts holds the two statements and those for scheduled events, with the configured schema and table prefix put in.
type inserts struct{ one, many, schedule, scheduleUnlessExisting string }

// insert is a statement that writes events, with its arguments.
type insert struct {
	sql  string
	args []any
}

// insertColumns are the columns whose values differ from event to event. The %s in each cast stands for the value, as text.
var insertColumns = [...]struct{ name, cast string }{
	{"aggregate_id", "%s::text"}, {"id", "%s::uuid"}, {"aggregate_type", "%s::text"}, {"event_type", "%s::text"},
	{"topic", "%s::text"}, {"schema_version", "%s::integer"}, {"content_type", "%s::text"}, {"headers", "%s::jsonb"},
	{"payload", "%s::json"}, {"payload_binary", "%s::text::bytea"}, {"checked_size", "%s::integer"},
}

// row is an event's arguments, in the order of insertColumns. An empty one is null.
type row [len(insertColumns)]string

// arrayColumns returns, for each of insertColumns, its name, its value in an unnested row, and its array argument.
func arrayColumns() (columns, elements, arrays []string) {
	for i, column := range insertColumns {
		columns = append(columns, column.name)
		elements = append(elements, fmt.Sprintf(column.cast, "nullif("+column.name+", '')"))
		arrays = append(arrays, fmt.Sprint("$", i+1, "::text::text[]"))
	}
	return columns, elements, arrays
}

func newInserts(names names, lockKeys bool) inserts {
	columns, elements, arrays := arrayColumns()
	var scalars []string
	for i, column := range insertColumns {
		scalars = append(scalars, fmt.Sprintf(column.cast, fmt.Sprint("$", i+1)))
	}
	// The trace context is the same for all events, and comes in the last two arguments.
	head := fmt.Sprintf("INSERT INTO public.outbox_events (traceparent, tracestate, %s) SELECT $%d::text, $%d::text, ",
		strings.Join(columns, ", "), len(insertColumns)+1, len(insertColumns)+2)
	one := head + strings.Join(scalars, ", ")
	many := head + fmt.Sprintf("%s FROM unnest(%s) WITH ORDINALITY AS e(%s)",
		strings.Join(elements, ", "), strings.Join(arrays, ", "), strings.Join(columns, ", "))
	if lockKeys {
		// A subquery that refers to no row runs once, and so takes the locks before any row draws its sequence.
		one += " WHERE (SELECT public.outbox_lock_keys($1::text))"
		many += " WHERE (SELECT public.outbox_lock_keys(VARIADIC $1::text::text[]))"
	}
	return inserts{
		one: names.apply(one), many: names.apply(many + " ORDER BY ordinality"),
		schedule: names.apply(scheduleSQL(false)), scheduleUnlessExisting: names.apply(scheduleSQL(true)),
	}
}

// build returns a statement for the events without a schedule, if there are any, and one for the events with a schedule.
// With skipExisting, each leaves out an event whose id is in its table already.
func (in inserts) build(ctx context.Context, events []outbox.Event, skipExisting bool) (statements []insert, _ error) {
	immediate, scheduled := driver.SplitBySchedule(events)
	if len(immediate) > 0 {
		rows, err := newRows(immediate)
		if err != nil {
			return nil, err
		}
		query, values := in.one, rows[0]
		if len(rows) > 1 {
			query, values = in.many, asArrays(rows)
		}
		if skipExisting {
			query += " ON CONFLICT DO NOTHING"
		}
		statements = append(statements, insert{query, insertArgs(ctx, values)})
	}
	if len(scheduled) == 0 {
		return statements, nil
	}
	query := in.schedule
	if skipExisting {
		query = in.scheduleUnlessExisting
	}
	args, err := scheduleArgs(ctx, scheduled)
	return append(statements, insert{query, args}), err
}

// insertArgs returns the columns' values, followed by ctx's trace context.
func insertArgs(ctx context.Context, values row) []any {
	traceParent, traceState := driver.TraceOf(ctx)
	args := make([]any, len(values)+2)
	for i, value := range append(values[:], traceParent, traceState) {
		if value != "" {
			args[i] = value
		}
	}
	return args
}

func newRows(events []outbox.Event) (rows []row, err error) {
	rows = make([]row, len(events))
	for i := 0; i < len(events) && err == nil; i++ {
		rows[i], err = newRow(events[i])
	}
	return rows, err
}

func newRow(event outbox.Event) (row, error) {
	id, headers, err := driver.IDAndHeaders(event)
	if err != nil {
		return row{}, err
	}
	var payload, payloadHex string
	if event.IsJSON() {
		payload = string(event.Payload)
	} else {
		payloadHex = `\x` + hex.EncodeToString(event.Payload)
	}
	return row{
		event.AggregateID, id.String(), event.AggregateType, event.Type, event.Destination(),
		strconv.Itoa(cmp.Or(event.SchemaVersion, 1)), event.ContentType, string(headers), payload,
		payloadHex, strconv.Itoa(len(event.Payload) + len(headers) + len(event.AggregateID)),
	}, nil
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// arrayOf returns a PostgreSQL array literal. It escapes the elements in place.
func arrayOf(elements []string) string {
	for i := range elements {
		elements[i] = arrayEscaper.Replace(elements[i])
	}
	return `{"` + strings.Join(elements, `","`) + `"}`
}

// asArrays turns each column into an array literal.
func asArrays(rows []row) (arrays row) {
	elements := make([]string, len(rows))
	for column := range arrays {
		for i := range rows {
			elements[i] = rows[i][column]
		}
		arrays[column] = arrayOf(elements)
	}
	return arrays
}
