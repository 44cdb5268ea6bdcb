package sqlstore

import (
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// rowSet is the rows of one table that are in some state, which is given as an SQL condition.
type rowSet struct {
	table table
	state string
}

var (
	pendingRows   = rowSet{eventsTable, "dead_at IS NULL"}
	deadRows      = rowSet{eventsTable, "dead_at IS NOT NULL"}
	scheduledRows = rowSet{scheduledTable, "TRUE"}
	// failingRows have failed and are not yet dead letters, and the later events of their keys are waiting for their retry.
	failingRows = rowSet{
		eventsTable, "dead_at IS NULL AND last_error IS NOT NULL AND sequence IN (SELECT sequence FROM outbox_holds)",
	}
)

// isErased holds for a row of history that has been erased. Every other event has a payload of one kind or the other.
const isErased = "(payload IS NULL AND payload_binary IS NULL)"

// matching returns the condition for those rows of a set that match a selection.
func (d *Driver) matching(rows rowSet, selection driver.Selection) string {
	terms := []string{rows.state}
	equalIfSet := func(column, text string) {
		if text != "" {
			terms = append(terms, column+" = "+d.syntax.Text(text))
		}
	}
	if selection.Consumer != driver.AnyConsumer {
		equalIfSet("consumer", selection.Consumer)
	}
	equalIfSet("destination", selection.Topic)
	equalIfSet("event_type", selection.Type)
	equalIfSet("aggregate_id", selection.AggregateID)
	if len(selection.IDs) > 0 {
		terms = append(terms, "id IN ("+idList(selection.IDs)+")")
	}
	switch {
	case rows.table == scheduledTable && (selection.LastError != "" || !selection.FinishedAsOf.IsZero()):
		return "FALSE" // A scheduled event has not been tried.
	case selection.FinishedAsOf.IsZero():
	case rows.table == historyTable:
		terms = append(terms, "finished_at <= "+TimeLiteral(selection.FinishedAsOf))
	default:
		terms = append(terms, "dead_at <= "+TimeLiteral(selection.FinishedAsOf))
	}
	equalIfSet("last_error", selection.LastError)
	enqueuedAt := "created_at"
	if rows.table == scheduledTable {
		enqueuedAt = "scheduled_at"
		equalIfSet("name", selection.ScheduleName)
	} else if selection.ScheduleName != "" {
		return "FALSE" // No other table has names.
	}
	if !selection.Since.IsZero() {
		terms = append(terms, enqueuedAt+" >= "+TimeLiteral(selection.Since))
	}
	if !selection.Until.IsZero() {
		terms = append(terms, enqueuedAt+" < "+TimeLiteral(selection.Until))
	}
	if rows.table != historyTable && !selection.PublishedSince.IsZero() {
		return "FALSE" // No other table has published events.
	}
	// An event finishes after it is created, so Since drops no match here. It lets the query use the index on finished_at.
	for _, from := range []time.Time{selection.Since, selection.PublishedSince} {
		if rows.table == historyTable && !from.IsZero() {
			terms = append(terms, "finished_at >= "+TimeLiteral(from))
		}
	}
	return strings.Join(terms, " AND ")
}
