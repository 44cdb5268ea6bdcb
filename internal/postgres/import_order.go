package postgres

import (
	"fmt"
	"slices"
)

// importOrder is what gives the old rows, those being imported from another outbox's table, their order. If it is zero, they go
// in the order of writing, as far as PostgreSQL shows that: an updated row looks as if it had been written at the update.
type importOrder struct {
	by oldValue
	// key is the SQL to sort by.
	key string
}

func orderBy(value oldValue) importOrder { return importOrder{value, value.sortKey()} }

func (v oldValue) mayBeTime() bool {
	return v.isTimestamp() || v.isText() || v.isOf("integer", "bigint", "numeric", "double precision")
}

// usualOrder picks the order if the user has named none. It prefers a counter to the time of creation.
// A column that is ignored, or mapped to a header, can still give the order.
func (p *importPlan) usualOrder(acceptsGuess bool) importOrder {
	for _, name := range []string{"sequence", "seq", "id"} {
		if column, _ := p.old.column(name); column.isInteger() {
			return orderBy(column)
		}
	}
	if len(p.old.serials) == 1 {
		return orderBy(p.old.exactly(p.old.serials[0]))
	}
	times := []oldValue{p.columns["created_at"]}
	for _, name := range usualNames["created_at"] {
		if column, _ := p.old.column(name); column.mayBeTime() {
			times = append(times, column)
		}
	}
	switch at := slices.IndexFunc(times, oldValue.exists); {
	case at < 0:
		return importOrder{}
	case times[at].isText() && !acceptsGuess: // Text that is no time is an error, instead of being sorted as text.
		return importOrder{times[at], times[at].time()}
	default:
		return orderBy(times[at])
	}
}

// orderCandidates lists the old columns of times and whole numbers that fill none of the outbox's
// columns. One of them might give the order, though its name does not say so.
func (p *importPlan) orderCandidates() []string {
	return slices.DeleteFunc(p.old.columnNames(), func(name string) bool {
		column := p.old.exactly(name)
		for ours := range usualNames {
			if p.columns[ours] == column {
				return true
			}
		}
		return p.isBookkeeping(column) || !column.isTimestamp() && !column.isInteger()
	})
}

// updatesPendingRows reports whether the table has a column that the old relay may change before it publishes a row.
func (p *importPlan) updatesPendingRows() bool {
	hasStatus := slices.ContainsFunc(p.conditions, func(c pendingCondition) bool {
		return len(c.values) > 0 && !c.of.isOf("boolean")
	})
	return hasStatus || len(p.ignored) > 0 ||
		slices.ContainsFunc(p.old.columnNames(), func(name string) bool { return isOneOf(progressColumns, name) })
}

// orderDoubt is a statement that returns a row if the order of the rows of some key (a topic and
// aggregate id) is unknown, and the reason with which the import is then refused.
type orderDoubt struct {
	found  statement
	reason string
}

// orderDoubts lists the ways in which two rows of one key could be imported in the wrong order.
func (p *importPlan) orderDoubts() []orderDoubt {
	anyKey := func(alsoBy, having string) statement {
		return p.pending("true",
			fmt.Sprintf("GROUP BY %s, %s %s HAVING count(*) > 1 AND %s LIMIT 1", p.key(), p.topic(), alsoBy, having))
	}
	by := p.order.by
	if !by.exists() {
		several := anyKey("", "true")
		if candidates := p.orderCandidates(); len(candidates) > 0 {
			return []orderDoubt{{several, fmt.Sprintf("a key has several rows, and any of %q may give their order", candidates)}}
		} else if p.updatesPendingRows() {
			return []orderDoubt{{several, "updates may have moved a key's rows, and no column gives their order"}}
		}
		return nil
	}
	// Rows with the same sort key are still stored in their order, if one transaction wrote them and none updated them.
	mayHaveMoved := "min(o.xmin::text) <> max(o.xmin::text)"
	if p.updatesPendingRows() {
		mayHaveMoved = "true"
	}
	return []orderDoubt{
		{
			anyKey(", "+p.order.key, mayHaveMoved),
			"some rows of one key have the same " + by.name + ", so their order is unknown",
		},
		{
			anyKey("", fmt.Sprintf("count(nullif(%s, '')) BETWEEN 1 AND count(*) - 1", by.idText())),
			"some rows of one key have no " + by.name + ", so their order is unknown",
		},
	}
}
