package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
)

// Filter selects the events that match every field that is set.
type Filter struct {
	// All confirms that a retry, a discard or a replay is meant for every event. They refuse a
	// filter that has nothing set but Consumer. A look-up needs no confirming.
	All bool
	// Consumer turns from the outbox's events to the messages that this consumer's inbox
	// has parked, or with [AnyConsumer] that any has. Their times are those of parking.
	Consumer string
	// IDs must not be empty unless it is nil. Nil selects any id, so check a computed list first.
	IDs         []uuid.UUID
	Topic       string
	Type        string
	AggregateID string
	// Since and Until bound the time of enqueue. Since is inclusive and Until is not.
	Since, Until time.Time
	// OlderThan selects events enqueued at least this long ago, by the database's clock.
	OlderThan time.Duration
	// PublishedSince selects history from this time on, whenever it was enqueued. That is
	// what a broker loses in a crash.
	PublishedSince time.Time
}

// AnyConsumer is a [Filter.Consumer] that matches every consumer.
const AnyConsumer = "*"

// IsZero reports whether no field is set.
func (f Filter) IsZero() bool {
	return !f.All && f.Consumer == "" && f.IDs == nil && f.Topic == "" && f.Type == "" && f.AggregateID == "" &&
		f.Since.IsZero() && f.Until.IsZero() && f.OlderThan == 0 && f.PublishedSince.IsZero()
}

// checkChosen keeps a list of ids that came out nil from changing every event.
func (f Filter) checkChosen() error {
	f.Consumer = "" // It only says on which side to look.
	if f.IsZero() {
		return errors.New("outbox: the filter would change every event; select some, or set All")
	}
	return nil
}

// table is one of those that hold events.
type table string

const (
	eventsTable  table = "public.outbox_events"
	historyTable table = "public.outbox_history"
	parkedTable  table = "public.outbox_parked"
)

// condition is a WHERE clause with its arguments.
type condition struct {
	terms []string
	args  []any
}

// and adds a term, in which each ? stands for the argument.
func (c condition) and(term string, arg any) condition {
	args := append(slices.Clip(c.args), arg)
	return condition{append(slices.Clip(c.terms), strings.ReplaceAll(term, "?", fmt.Sprint("$", len(args)))), args}
}

// in returns a statement with the clause in place of {where}.
func (c condition) in(sql string) statement {
	return sqlOf(strings.ReplaceAll(sql, "{where}", strings.Join(c.terms, " AND ")), c.args...)
}

// resolve checks the schema and a filter, and fixes its age as a time, so that every step of a long operation agrees.
func (s *Store) resolve(ctx context.Context, f Filter) (Filter, error) {
	if f.IDs != nil && len(f.IDs) == 0 {
		return f, errors.New("outbox: the filter's list of ids is empty; to select by other fields alone, leave it nil")
	}
	if f.OlderThan < 0 {
		return f, errors.New("outbox: the filter's age is negative")
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return f, errors.New("outbox: the filter's time range is empty; its start must be before its end")
	}
	if err := s.CheckSchema(ctx); err != nil || f.OlderThan == 0 {
		return f, err
	}
	cutoff, err := s.ago(ctx, f.OlderThan)
	if f.Until.IsZero() || cutoff.Before(f.Until) {
		f.Until = cutoff
	}
	return f, err
}

func (s *Store) ago(ctx context.Context, age time.Duration) (time.Time, error) {
	var now time.Time
	err := s.transact(ctx, sqlOf("SELECT clock_timestamp()").into(&now))
	return now.Add(-age), err
}

// on returns a resolved filter's condition for a table, on top of a first term.
func (f Filter) on(t table, first string) condition {
	c := condition{terms: []string{first}}
	if f.Consumer != "" && f.Consumer != AnyConsumer {
		c = c.and("consumer = ?::text", f.Consumer)
	}
	if len(f.IDs) > 0 {
		c = c.and("id = ANY (?::uuid[])", asUUIDs(f.IDs))
	}
	if f.Topic != "" {
		c = c.and("topic = ?::text", f.Topic)
	}
	if f.Type != "" {
		c = c.and("event_type = ?::text", f.Type)
	}
	if f.AggregateID != "" {
		c = c.and("hashtext(aggregate_id) = hashtext(?::text) AND aggregate_id = ?", f.AggregateID)
	}
	if !f.Since.IsZero() {
		c = c.and("created_at >= ?::timestamptz", f.Since)
		if t == historyTable {
			c = c.and("finished_at >= ?::timestamptz", f.Since) // It follows, and it has the index.
		}
	}
	if !f.PublishedSince.IsZero() && t == historyTable {
		c = c.and("finished_at >= ?::timestamptz", f.PublishedSince)
	} else if !f.PublishedSince.IsZero() {
		c = c.and("?::boolean", false)
	}
	if !f.Until.IsZero() {
		c = c.and("created_at < ?::timestamptz", f.Until)
	}
	return c
}

func asUUIDs(ids []uuid.UUID) []pgtype.UUID {
	values := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		values[i] = pgtype.UUID{Bytes: id, Valid: true}
	}
	return values
}
