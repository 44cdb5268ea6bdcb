package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// A statement ends at the event that reaches one of these limits. They keep it within the
// databases' limits on arguments, and the default limit of MySQL and MariaDB on a packet.
const (
	insertRows  = 500
	insertBytes = 1 << 20
)

// insertColumns are what [insertion.add] writes to both outbox_events and outbox_scheduled. The column checked
// spares the row those of the table's checks that would parse its JSON again.
const insertColumns = `id, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type,
	traceparent, tracestate, headers, payload, payload_binary, checked`

// insertEvents writes events with and without a schedule, and returns how many. With skipExisting it
// leaves out an event whose id is in its table already.
func (d *Driver) insertEvents(ctx context.Context, c Conn, events []outbox.Event, skipExisting bool) (int64, error) {
	immediate, scheduled := driver.SplitBySchedule(events)
	in := &insertion{conn: c, syntax: d.syntax, verb: "INSERT"}
	in.traceParent, in.traceState = driver.TraceOf(ctx)
	if skipExisting {
		in.verb = d.syntax.InsertIgnore
	}
	if len(immediate) > 0 {
		if err := d.insertImmediate(ctx, in, immediate); err != nil {
			return 0, err
		}
		d.wakeUps.announceEnqueue()
	}
	if len(scheduled) > 0 {
		if err := d.insertScheduled(ctx, in, scheduled, skipExisting); err != nil {
			return 0, err
		}
	}
	return in.inserted, nil
}

func (d *Driver) insertImmediate(ctx context.Context, in *insertion, events []outbox.Event) error {
	if d.config.LockKeys {
		aggregateIDs := make([]string, len(events))
		for i, event := range events {
			aggregateIDs[i] = event.AggregateID
		}
		if err := d.engine.LockKeys(ctx, in.conn, aggregateIDs); err != nil {
			return err
		}
	}
	now := d.now()
	return in.insert(ctx, "outbox_events (created_at, "+insertColumns+")", events, func(outbox.Event) string { return now })
}

func (d *Driver) insertScheduled(ctx context.Context, in *insertion, events []outbox.Event, skipExisting bool) error {
	if err := d.makeWayFor(ctx, in.conn, events, skipExisting); err != nil {
		return err
	}
	clock := d.engine.Clock()
	const into = "outbox_scheduled (name, deliver_at, scheduled_at, " + insertColumns + ")"
	return in.insert(ctx, into, events, func(event outbox.Event) string {
		name, deliverAt := d.syntax.NoName, clock(event.Schedule.After)
		if event.Schedule.Name != "" {
			name = d.syntax.Text(event.Schedule.Name)
		}
		if !event.Schedule.At.IsZero() {
			deliverAt = TimeLiteral(event.Schedule.At)
		}
		return name + ", " + deliverAt + ", " + clock(0)
	})
}

// makeWayFor deletes the scheduled events that new ones replace by their names. With keepSame it
// spares one that has a new one's id.
func (d *Driver) makeWayFor(ctx context.Context, c Conn, events []outbox.Event, keepSame bool) error {
	named := slices.DeleteFunc(slices.Clone(events), func(event outbox.Event) bool { return event.Schedule.Name == "" })
	// Two writers that lock in the same order cannot deadlock.
	slices.SortFunc(named, func(a, b outbox.Event) int { return cmp.Compare(a.Schedule.Name, b.Schedule.Name) })
	for some := range slices.Chunk(named, insertRows) {
		var names []string
		var ids []uuid.UUID
		for _, event := range some {
			names, ids = append(names, event.Schedule.Name), append(ids, event.ID)
		}
		deletion := d.engine.DeleteByText("outbox_scheduled", "name", names)
		if keepSame {
			deletion += " AND id NOT IN (" + idList(ids) + ")"
		}
		if err := d.engine.LockNames(ctx, c, names); err != nil {
			return err
		}
		if err := c.Exec(ctx, deletion); err != nil {
			return err
		}
	}
	return nil
}

// insertion is the INSERT statements of one enqueue.
type insertion struct {
	conn                    Conn
	syntax                  Syntax
	verb                    string
	traceParent, traceState string
	// inserted counts the rows that the statements have written.
	inserted int64
	// rows, args and bytes describe the statement that is being put together.
	rows  []string
	args  []any
	bytes int
}

// insert writes events into a table, which is given with its columns. The function leading
// returns an event's values for those that come before insertColumns.
func (in *insertion) insert(ctx context.Context, into string, events []outbox.Event, leading func(outbox.Event) string) error {
	for i, event := range events {
		if err := in.add(event, leading(event)); err != nil {
			return err
		}
		if i < len(events)-1 && len(in.rows) < insertRows && in.bytes+len(events[i+1].Payload) < insertBytes {
			continue
		}
		inserted, err := in.conn.Change(ctx, in.verb+" INTO "+into+" VALUES "+strings.Join(in.rows, ","), in.args...)
		if err != nil {
			return in.explainSize(err)
		}
		in.inserted += inserted
		in.rows, in.args, in.bytes = nil, nil, 0
	}
	return nil
}

func (in *insertion) add(event outbox.Event, leading string) error {
	id, headers, err := driver.IDAndHeaders(event)
	if err != nil {
		return err
	}
	in.args = append(in.args, id.String(), orNull(event.AggregateType), event.AggregateID, event.Type, event.Destination(),
		cmp.Or(event.SchemaVersion, 1), orNull(event.ContentType),
		orNull(in.traceParent), orNull(in.traceState), orNull(string(headers)))
	payloads := in.syntax.TextArgument + ", NULL"
	if event.IsJSON() {
		in.args = append(in.args, string(event.Payload))
	} else {
		payloads, in.args = "NULL, "+bytesArgument, append(in.args, event.Payload)
	}
	in.rows = append(in.rows,
		fmt.Sprintf("(%s, ?, ?, ?, ?, ?, ?, ?, ?, ?, %s, %s, 1)", leading, in.syntax.TextArgument, payloads))
	in.bytes += len(event.Payload) + len(headers) + len(event.AggregateID)
	return nil
}

// bytesArgument is the placeholder for bytes that may be empty, which clients send as NULL.
const bytesArgument = "COALESCE(?, x'')"

// explainSize names a likely cause of a large statement's failure. A server hangs up on a packet
// that is too large, so the client's error often does not say so.
func (in *insertion) explainSize(err error) error {
	if in.bytes <= insertBytes || in.syntax.SizeCure == "" {
		return err
	}
	return fmt.Errorf("an event has %d bytes; %s: %w", in.bytes, in.syntax.SizeCure, err)
}
