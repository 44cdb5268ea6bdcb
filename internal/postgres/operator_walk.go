package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// track is a set of rows, and an index that puts them in order.
type track struct {
	rowSet
	// at and number are the SQL of a [driver.Position]. indexed is the condition for the rows that the index has.
	at, number, indexed string
	// isByNumber is set if the index is on number. Otherwise it starts with at.
	isByNumber, isAscending bool
}

func trackOf(step driver.Step) track {
	t := track{rowSet: rowsByStatus[step.Status], number: "sequence", indexed: "true"}
	if step.Consumer != "" {
		t.rowSet = parkedRowsFor(driver.Lookup{Status: step.Status})
	} else if step.Status == "" {
		t.rowSet = rowSet{historyTable, "true"}
	}
	switch {
	case step.Status == driver.Dead:
		t.at, t.indexed = "dead_at", "dead_at IS NOT NULL"
	case t.table == historyTable:
		t.at = "finished_at"
	case t.table == scheduledTable:
		t.at, t.number, t.isAscending = "deliver_at", "number", true
	case t.table == parkedTable:
		t.at, t.isByNumber = "created_at", true
	default:
		t.at, t.isByNumber = "coalesce(replayed_at, created_at)", true
	}
	return t
}

// order names the columns through the alias e, since an output column may have the same name.
func (t track) order() string {
	switch {
	case t.isByNumber:
		return "e." + t.number + " DESC"
	case t.isAscending:
		return "e." + t.at + ", e." + t.number
	}
	return "e." + t.at + " DESC, e." + t.number + " DESC"
}

// between adds that a row comes after one position, and no later than another, which may be nil.
func (t track) between(c condition, after driver.Position, edge *driver.Position) condition {
	beyond, within := "<", ">"
	if t.isAscending {
		beyond, within = ">", "<"
	}
	bound := func(position driver.Position, sign, ofNumbers string) {
		if t.isByNumber {
			c = c.and(t.number+ofNumbers+"?::bigint", position.Number)
			return
		}
		c = c.and(fmt.Sprintf("%s %s= ?::timestamptz AND (%[1]s %[2]s ? OR %s %s %d)",
			t.at, sign, t.number, ofNumbers, position.Number), position.At)
	}
	if !after.IsStart() {
		bound(after, beyond, beyond)
	}
	if edge != nil {
		bound(*edge, within, within+"=")
	}
	return c
}

func (t track) during(c condition, since, until time.Time) condition {
	if !since.IsZero() {
		c = c.and(t.at+" >= ?::timestamptz", since)
	}
	if !until.IsZero() {
		c = c.and(t.at+" < ?::timestamptz", until)
	}
	return c
}

// Walk first finds where the span ends, and then the rows before that which match.
func (d *Driver) Walk(ctx context.Context, step driver.Step) (stretch driver.Stretch, _ error) {
	t := trackOf(step)
	edge, err := d.edgeOf(ctx, t, step)
	if err != nil {
		return stretch, err
	}
	untimed := step.Selection
	untimed.Since, untimed.Until = time.Time{}, time.Time{}
	matching := t.between(t.during(selecting(t.table, t.state, untimed), step.Since, step.Until), step.After, edge)
	columns, scan := readerOf(t.table, false)
	query := matching.in(fmt.Sprintf("SELECT %s, %s, %s FROM %s e WHERE {where} ORDER BY %s LIMIT %d",
		columns, t.at, t.number, t.table, t.order(), step.Limit))
	err = d.transact(ctx, query.each(func(row pgx.Row) error {
		var at pgtype.Timestamptz
		var number int64
		event, err := scan(row, &at, &number)
		stretch.Events = append(stretch.Events, event)
		stretch.Positions = append(stretch.Positions, driver.Position{At: at.Time, Number: number})
		return err
	}))
	stretch.Finish(step, edge)
	return stretch, err
}

// edgeOf returns the last position of a step's span, or nil if the span reaches the end. On an index of times it
// takes in all rows of the last time, which spares reading the rows for their numbers.
func (d *Driver) edgeOf(ctx context.Context, t track, step driver.Step) (edge *driver.Position, _ error) {
	if step.IsIndexed() {
		return nil, nil //nolint:nilnil // No edge is a result.
	}
	span, number, order := t.between(condition{terms: []string{t.indexed}}, step.After, nil), t.number, t.order()
	if !t.isByNumber {
		span = t.during(condition{terms: []string{t.indexed}}, step.Since, step.Until)
		sign := "<"
		number, order = "0::bigint", t.at+" DESC"
		if t.isAscending {
			sign, number, order = ">", fmt.Sprint(math.MaxInt64), t.at
		}
		if !step.After.IsStart() {
			span = span.and(t.at+sign+"?::timestamptz", step.After.At)
		}
	}
	query := fmt.Sprintf("SELECT %s, %s FROM %s e WHERE {where} ORDER BY %s OFFSET %d LIMIT 1",
		t.at, number, t.table, order, step.Span)
	err := d.transact(ctx, indexesOnly, span.in(query).each(func(row pgx.Row) error {
		var at pgtype.Timestamptz
		edge = &driver.Position{}
		err := row.Scan(&at, &edge.Number)
		edge.At = at.Time
		return err
	}))
	return edge, err
}
