package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// EventStatus is where an event is in its life.
type EventStatus string

// The values of the status column of the outbox_log view.
const (
	Pending   EventStatus = "pending"
	Dead      EventStatus = "dead"
	Published EventStatus = "published"
	Discarded EventStatus = "discarded"
	// Replayed is a later publication of an event that also has an entry of its own.
	Replayed EventStatus = "replayed"
)

// StoredEvent is an event as the tables hold it. Its JSON form is a line of an export.
type StoredEvent struct {
	// Consumer is set on a message that an inbox has parked.
	Consumer string    `json:"consumer,omitempty"`
	ID       uuid.UUID `json:"id"`
	// Sequence is the header of that name, or a parked message's place in its inbox.
	Sequence      int64       `json:"sequence"`
	Status        EventStatus `json:"status"`
	Topic         string      `json:"topic"`
	AggregateType string      `json:"aggregate_type"`
	AggregateID   string      `json:"aggregate_id"`
	Type          string      `json:"event_type"`
	SchemaVersion int         `json:"schema_version"`
	ContentType   string      `json:"content_type"`
	CreatedAt     time.Time   `json:"created_at"`
	// FinishedAt is when it was published, was discarded or became a dead letter.
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Attempts counts the failures that it was to blame for, since it was last retried.
	Attempts    int    `json:"attempts"`
	LastError   string `json:"last_error,omitempty"`
	TraceParent string `json:"traceparent,omitempty"`
	TraceState  string `json:"tracestate,omitempty"`

	// The rest is filled in only on request. Payload is JSON as a string, so that an
	// export keeps its bytes. An event has either that or PayloadBinary.
	Headers       map[string]string `json:"headers,omitempty"`
	Payload       string            `json:"payload,omitempty"`
	PayloadBinary []byte            `json:"payload_binary,omitzero"`
}

// Event returns the event as it was enqueued, if it was read with its content.
func (e StoredEvent) Event() outbox.Event {
	event := outbox.Event{
		ID: e.ID, AggregateType: e.AggregateType, AggregateID: e.AggregateID, Type: e.Type, Topic: e.Topic,
		Payload: e.PayloadBinary, ContentType: e.ContentType, SchemaVersion: e.SchemaVersion, Headers: e.Headers,
	}
	if e.Payload != "" {
		event.Payload = []byte(e.Payload)
	}
	return event
}

// Limits on [Query.Limit].
const (
	DefaultQueryLimit = 50
	MaxQueryLimit     = 100_000
)

// Query is a look-up of events.
type Query struct {
	Filter
	// Status narrows it to one status, if set.
	Status EventStatus
	// Failing narrows it to the pending events that have failed and hold up their keys.
	Failing bool
	// Limit is the most events to return: the earliest if Since is set, else the latest.
	Limit int
	// WithPayloads also reads payloads and headers.
	WithPayloads bool
}

// part is where the events of one status are.
type part struct {
	status EventStatus
	table  table
	where  string
}

const failing = "dead_at IS NULL AND last_error IS NOT NULL AND sequence IN (SELECT sequence FROM public.outbox_holds)"

var parts = []part{
	{Pending, eventsTable, "dead_at IS NULL"},
	{Dead, eventsTable, "dead_at IS NOT NULL"},
	{Published, historyTable, "NOT discarded AND replay_of IS NULL"},
	{Discarded, historyTable, "discarded"},
	{Replayed, historyTable, "NOT discarded AND replay_of IS NOT NULL"},
}

// Events looks events up, and returns them in the order of their sequence. Look-ups
// by id, aggregate id or start time use an index; others may read the whole history.
func (s *Store) Events(ctx context.Context, query Query) ([]StoredEvent, error) {
	limit := cmp.Or(query.Limit, DefaultQueryLimit)
	if limit < 0 || limit > MaxQueryLimit {
		return nil, fmt.Errorf("outbox: the limit is %d; use 1 to %d", limit, MaxQueryLimit)
	}
	searched := []part{parts[0], parts[1], {table: historyTable, where: "true"}}
	if query.Status != "" {
		searched = slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return p.status != query.Status })
	}
	if len(searched) == 0 {
		return nil, fmt.Errorf("outbox: the status %q is unknown; use pending, dead, published, discarded or replayed", query.Status)
	}
	if query.Failing {
		searched = []part{{Pending, eventsTable, failing}}
	}
	if query.Consumer != "" {
		searched = []part{parkedPart(query)}
	}
	filter, err := s.resolve(ctx, query.Filter)
	if err != nil {
		return nil, err
	}
	direction := " DESC"
	if !filter.Since.IsZero() {
		direction = ""
	}
	events := []StoredEvent{}
	// One snapshot, or an event that is being published could show up twice.
	statements := []statement{sqlOf("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")}
	for _, p := range searched {
		order := "e.sequence" + direction
		if p.table == historyTable {
			order = "e.finished_at" + direction + ", " + order
		}
		columns, scan := storedColumns(p.table, query.WithPayloads), func(row pgx.Row) (StoredEvent, error) { return scanStored(row) }
		if p.table == parkedTable {
			columns, scan = parkedColumns(query.WithPayloads)
		}
		statements = append(statements, filter.on(p.table, p.where).
			in(fmt.Sprintf("SELECT %s FROM %s e WHERE {where} ORDER BY %s LIMIT %d", columns, p.table, order, limit)).
			each(func(row pgx.Row) error {
				event, err := scan(row)
				events = append(events, event)
				return err
			}))
	}
	if err := s.transact(ctx, statements...); err != nil {
		return nil, err
	}
	slices.SortFunc(events, func(a, b StoredEvent) int {
		return cmp.Or(cmp.Compare(a.Sequence, b.Sequence), a.FinishedAt.Compare(b.FinishedAt))
	})
	if filter.Since.IsZero() {
		return events[max(0, len(events)-limit):], nil
	}
	return events[:min(len(events), limit)], nil
}

func storedColumns(t table, withContent bool) string {
	state := "CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END, dead_at"
	if t == historyTable {
		state = "CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END, finished_at"
	}
	content := "NULL::text, '', NULL::bytea"
	if withContent {
		content = "headers::text, coalesce(payload::text, ''), payload_binary"
	}
	return `id, coalesce(replay_of, sequence), ` + state + `, topic, coalesce(aggregate_type, ''), aggregate_id, event_type,
		schema_version, coalesce(nullif(content_type, ''), CASE WHEN payload IS NULL THEN '` + driver.BinaryContentType + `' ELSE 'application/json' END),
		created_at, attempts, coalesce(last_error, ''), coalesce(traceparent, ''), coalesce(tracestate, ''), ` + content
}

// scanStored reads storedColumns, and then any further columns.
func scanStored(row pgx.Row, further ...any) (StoredEvent, error) {
	var e StoredEvent
	var createdAt, finishedAt pgtype.Timestamptz
	var headers []byte
	err := row.Scan(append([]any{
		&e.ID, &e.Sequence, &e.Status, &finishedAt, &e.Topic, &e.AggregateType, &e.AggregateID, &e.Type, &e.SchemaVersion, &e.ContentType,
		&createdAt, &e.Attempts, &e.LastError, &e.TraceParent, &e.TraceState, &headers, &e.Payload, &e.PayloadBinary,
	}, further...)...)
	e.CreatedAt, e.FinishedAt = createdAt.Time.UTC(), finishedAt.Time.UTC()
	if year := e.CreatedAt.Year(); year < 1 || year > 9999 {
		e.CreatedAt = time.Time{} // It dodged the table's check, and JSON could not hold it.
	}
	// A dead letter may be one because of its headers, and must still be shown and exported.
	if headers != nil && json.Unmarshal(headers, &e.Headers) != nil {
		e.Headers = map[string]string{"malformed": string(headers)}
	}
	return e, err
}
