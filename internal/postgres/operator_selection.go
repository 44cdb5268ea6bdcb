package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// condition is a WHERE clause with its arguments. Its methods leave it unchanged.
type condition struct {
	terms []string
	args  []any
}

// and adds a term, in which each ? stands for the argument.
func (c condition) and(term string, arg any) condition {
	args := append(slices.Clip(c.args), arg)
	return condition{append(slices.Clip(c.terms), strings.ReplaceAll(term, "?", fmt.Sprint("$", len(args)))), args}
}

func (c condition) sql() string { return strings.Join(c.terms, " AND ") }

// in returns a statement that has the clause in the place of {where}.
func (c condition) in(sql string) statement {
	return sqlOf(strings.ReplaceAll(sql, "{where}", c.sql()), c.args...)
}

// selecting returns the condition for the rows of a table that are in a state, such as
// "dead_at IS NOT NULL", and match a selection.
func selecting(t table, state string, selection driver.Selection) condition {
	c := condition{terms: []string{state}}
	if selection.Consumer != "" && selection.Consumer != driver.AnyConsumer {
		c = c.and("consumer = ?::text", selection.Consumer)
	}
	if len(selection.IDs) > 0 {
		c = c.and("id = ANY (?::uuid[])", asUUIDs(selection.IDs))
	}
	if selection.Topic != "" {
		c = c.and("topic = ?::text", selection.Topic)
	}
	if selection.Type != "" {
		c = c.and("event_type = ?::text", selection.Type)
	}
	if selection.AggregateID != "" {
		// The index is on the aggregate id's hash, so the hash is compared too.
		c = c.and("hashtext(aggregate_id) = hashtext(?::text) AND aggregate_id = ?", selection.AggregateID)
	}
	switch {
	case t == scheduledTable && (selection.LastError != "" || !selection.FinishedAsOf.IsZero()):
		return c.and("?::boolean", false) // A scheduled event has not been tried.
	case selection.FinishedAsOf.IsZero():
	case t == historyTable:
		c = c.and("finished_at <= ?::timestamptz", selection.FinishedAsOf)
	default:
		c = c.and("dead_at <= ?::timestamptz", selection.FinishedAsOf)
	}
	if selection.LastError != "" {
		c = c.and("last_error = ?::text", selection.LastError)
	}
	enqueuedAt := "created_at"
	if t == scheduledTable {
		enqueuedAt = "scheduled_at"
	}
	if selection.ScheduleName != "" {
		if t == scheduledTable {
			c = c.and("name = ?::text", selection.ScheduleName)
		} else {
			c = c.and("?::boolean", false) // No other table has names.
		}
	}
	if !selection.Since.IsZero() {
		c = c.and(enqueuedAt+" >= ?::timestamptz", selection.Since)
		if t == historyTable {
			// An event finishes after it is created, so this term drops no match. It lets the query use the index on finished_at.
			c = c.and("finished_at >= ?::timestamptz", selection.Since)
		}
	}
	if !selection.PublishedSince.IsZero() {
		if t == historyTable {
			c = c.and("finished_at >= ?::timestamptz", selection.PublishedSince)
		} else {
			c = c.and("?::boolean", false) // No other table has published events.
		}
	}
	if !selection.Until.IsZero() {
		c = c.and(enqueuedAt+" < ?::timestamptz", selection.Until)
	}
	return c
}

// asUUIDs gives ids a type that pgx can send as a binary array without asking the server.
func asUUIDs(ids []uuid.UUID) []pgtype.UUID {
	values := make([]pgtype.UUID, len(ids))
	for i, id := range ids {
		values[i] = pgtype.UUID{Bytes: id, Valid: true}
	}
	return values
}
