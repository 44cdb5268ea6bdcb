package sqlstore

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// track is a set of rows, and an index that puts them in order. A row's number is its table's key.
type track struct {
	rowSet
	// at is the SQL of [driver.Position.At], and indexed the condition for the rows that the index has.
	at, indexed string
	// isByNumber is set if the index is the primary key. Otherwise it starts with at.
	isByNumber, isAscending bool
}

func trackOf(step driver.Step) track {
	t := track{rowSet: rowsByStatus[step.Status], indexed: "TRUE"}
	if step.Consumer != "" {
		t.rowSet = parkedRowsFor(driver.Lookup{Status: step.Status})
	} else if step.Status == "" {
		t.rowSet = rowSet{historyTable, "TRUE"}
	}
	switch {
	case step.Status == driver.Dead:
		t.at, t.indexed = "dead_at", "dead_at IS NOT NULL"
	case t.table == historyTable:
		t.at = "finished_at"
	case t.table == scheduledTable:
		t.at, t.isAscending = "deliver_at", true
	case t.table == parkedTable:
		t.at, t.isByNumber = "created_at", true
	default:
		t.at, t.isByNumber = "COALESCE(replayed_at, created_at)", true
	}
	return t
}

// signs returns the comparisons that hold for a row which comes later in the walk, and earlier; and the end of an ORDER BY.
func (t track) signs() (later, earlier, direction string) {
	if t.isAscending {
		return ">", "<", ""
	}
	return "<", ">", " DESC"
}

// bound returns a further term, which compares a row with a position. ofNumbers decides between rows of one time.
func (t track) bound(position driver.Position, ofTimes, ofNumbers string) string {
	byNumber := t.table.key + " " + ofNumbers + " " + Number(position.Number)
	if t.isByNumber {
		return " AND " + byNumber
	}
	return fmt.Sprintf(" AND %s %s= %s AND (%[1]s %[2]s %[3]s OR %s)", t.at, ofTimes, TimeLiteral(position.At), byNumber)
}

// during returns further terms for a range of times.
func (t track) during(since, until time.Time) (terms string) {
	if !since.IsZero() {
		terms += " AND " + t.at + " >= " + TimeLiteral(since)
	}
	if !until.IsZero() {
		terms += " AND " + t.at + " < " + TimeLiteral(until)
	}
	return terms
}

// Walk first finds where the span ends, then the positions before that which match, and then their rows.
func (d *Driver) Walk(ctx context.Context, step driver.Step) (stretch driver.Stretch, _ error) {
	t, untimed := trackOf(step), step.Selection
	untimed.Since, untimed.Until = time.Time{}, time.Time{}
	later, earlier, direction := t.signs()
	matching, order := d.matching(t.rowSet, untimed)+t.during(step.Since, step.Until), t.table.key+direction
	if !step.After.IsStart() {
		matching += t.bound(step.After, later, later)
	}
	if !t.isByNumber {
		order = t.at + direction + ", " + order
	}
	err := d.Use(ctx, func(c Conn) error {
		return d.engine.InSnapshot(ctx, c, func() error {
			edge, err := t.edgeOf(ctx, c, step)
			if err != nil {
				return err
			}
			if edge != nil {
				matching += t.bound(*edge, earlier, earlier+"=")
			}
			stretch.Positions, err = Rows(ctx, c, fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s ORDER BY %s LIMIT %d",
				asText(t.at), t.table.key, t.table.name, matching, order, step.Limit), positionFields)
			if err != nil {
				return err
			}
			stretch.Finish(step, edge)
			keys := make([]int64, len(stretch.Positions))
			for i, position := range stretch.Positions {
				keys[i] = position.Number
			}
			return d.eachStored(ctx, c, t.table, keys, false, func(event driver.StoredEvent) error {
				stretch.Events = append(stretch.Events, event)
				return nil
			})
		})
	})
	return stretch, err
}

func positionFields(p *driver.Position) []any { return []any{timeInto(&p.At), &p.Number} }

// edgeOf returns the last position of a step's span, or nil if the span reaches the end. On an index of times it
// takes in all rows of the last time, since not every such index is in the order of the numbers too.
func (t track) edgeOf(ctx context.Context, c Conn, step driver.Step) (*driver.Position, error) {
	if step.IsIndexed() {
		return nil, nil //nolint:nilnil // No edge is a result.
	}
	later, _, direction := t.signs()
	span, number, column, after := t.indexed, t.table.key, t.table.key, Number(step.After.Number)
	if !t.isByNumber {
		span, number, column, after = span+t.during(step.Since, step.Until), "0", t.at, TimeLiteral(step.After.At)
	}
	if t.isAscending {
		number = Number(math.MaxInt64)
	}
	if !step.After.IsStart() {
		span += " AND " + column + " " + later + " " + after
	}
	edges, err := Rows(ctx, c, fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s ORDER BY %s LIMIT 1 OFFSET %d",
		asText(t.at), number, t.table.name, span, column+direction, step.Span), positionFields)
	if len(edges) == 0 {
		return nil, err
	}
	return &edges[0], err
}
