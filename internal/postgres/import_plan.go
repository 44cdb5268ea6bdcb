package postgres

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/driver"
)

// usualNames lists, for each outbox column that a writer can fill, the names that it usually has in an old table (one
// being imported), best first. An old column of such a name is used without a mapping. They match in any case style.
var usualNames = map[string][]string{
	"id": {"event_id", "id"}, "aggregate_type": {"aggregate_type"}, "aggregate_id": {"aggregate_id"},
	"event_type": {"event_type", "type"}, "payload": {"payload"}, "payload_binary": {"payload_binary"}, "topic": {"topic"},
	"headers": {"headers"}, "content_type": {"content_type"}, "schema_version": {"schema_version"},
	"traceparent": {"traceparent"}, "tracestate": {"tracestate"},
	"created_at": {
		"created_at", "timestamp", "created_on", "created", "created_at_utc", "created_on_utc", "creation_time", "inserted_at",
		"occurred_at", "occurred_on", "occurred_at_utc", "occurred_on_utc",
	},
}

var (
	// progressColumns are those that a relay changes while an event is still unpublished.
	progressColumns = []string{"status", "attempts", "retries", "retry_count", "last_error", "updated_at"}
	// bookkeeping columns say nothing about the event itself.
	bookkeeping = slices.Concat(progressColumns, []string{"published_at", "processed_at", "sent_at"})
)

const headerMapping = "header."

// importPlan says how to read events from the old table, which is the one that an import empties.
type importPlan struct {
	old oldTable
	// columns maps each outbox column, or header.NAME, to where an old row keeps its value.
	columns map[string]oldValue
	// conditions all hold for an unpublished row.
	conditions []pendingCondition
	// ignored are the columns whose values the user has agreed to lose.
	ignored []string
	order   importOrder
}

// pendingCondition is a test for unpublished rows. It holds if the old value named by of is among
// values or, if values is empty, is null.
type pendingCondition struct {
	of     oldValue
	values []string
}

func newImportPlan(old oldTable, options driver.ImportOptions) (p importPlan, err error) {
	p = importPlan{old: old, columns: map[string]oldValue{}}
	find := func(name string) oldValue {
		value, findErr := old.value(name)
		err = cmp.Or(err, findErr)
		return value
	}
	for _, name := range slices.Sorted(maps.Keys(options.Columns)) {
		ours, mapErr := mappable(name)
		if mapErr == nil && p.columns[ours].exists() {
			mapErr = fmt.Errorf("outbox: %s is mapped twice; keep one", ours)
		}
		if mapErr != nil {
			return p, mapErr
		}
		p.columns[ours] = find(options.Columns[name])
	}
	for _, name := range options.Ignore {
		p.ignored = append(p.ignored, find(name).name)
	}
	p.addUsualColumns()
	if options.PendingColumn != "" {
		p.addCondition(find(options.PendingColumn), options.PendingValues)
	}
	for _, name := range slices.Sorted(maps.Keys(options.PendingIf)) {
		p.addCondition(find(name), options.PendingIf[name])
	}
	if p.order = p.usualOrder(options.OutOfOrder); options.OrderBy != "" {
		p.order = orderBy(find(options.OrderBy))
	}
	return p, cmp.Or(err, p.checkComplete())
}

// mappable takes a key of ImportOptions.Columns, such as aggregateId, and returns the outbox's own
// spelling, aggregate_id. It fails for a name that is neither an outbox column nor header.NAME.
func mappable(name string) (string, error) {
	if header, isHeader := strings.CutPrefix(name, headerMapping); isHeader && header != "" {
		return name, nil
	}
	names := slices.Sorted(maps.Keys(usualNames))
	for _, ours := range names {
		if foldName(ours) == foldName(name) {
			return ours, nil
		}
	}
	return "", fmt.Errorf("outbox: %q cannot be mapped; use header.NAME or one of %s", name, strings.Join(names, ", "))
}

func (p *importPlan) isMapped(column oldValue) bool {
	return slices.Contains(slices.Collect(maps.Values(p.columns)), column)
}

func (p *importPlan) addUsualColumns() {
	for ours, names := range usualNames {
		for _, name := range names {
			column, found := p.old.column(name)
			target := ours
			if ours == "payload" && column.isOf("bytea") && p.columns[ours].column != column.column {
				target = "payload_binary"
			}
			fits := ours != "created_at" || column.mayBeTime()
			if found && fits && !p.columns[target].exists() && !p.isMapped(column) && !slices.Contains(p.ignored, column.name) {
				p.columns[target] = column
			}
		}
	}
}

// nullValue stands for null among the values of a condition.
const nullValue = "null"

// addCondition adds a test for unpublished rows. Two tests of the same value become one that accepts
// either, since no row could pass both.
func (p *importPlan) addCondition(of oldValue, values []string) {
	at := slices.IndexFunc(p.conditions, func(c pendingCondition) bool { return c.of == of })
	if at < 0 {
		p.conditions = append(p.conditions, pendingCondition{of, values})
		return
	}
	earlier := p.conditions[at].values
	p.conditions[at].values = slices.Concat(earlier, values)
	if (len(earlier) == 0) != (len(values) == 0) {
		p.conditions[at].values = append(p.conditions[at].values, nullValue)
	}
}

// isBookkeeping reports whether a column only tells how far the old relay has got.
func (p *importPlan) isBookkeeping(column oldValue) bool {
	return isOneOf(bookkeeping, column.name) ||
		slices.ContainsFunc(p.conditions, func(c pendingCondition) bool { return c.of == column })
}

// checkComplete refuses a plan that lacks a required column, or would drop an old column unasked.
func (p *importPlan) checkComplete() error {
	for _, required := range []string{"aggregate_id", "event_type", "payload"} {
		if !p.columns[required].exists() && (required != "payload" || !p.columns["payload_binary"].exists()) {
			return fmt.Errorf("outbox: no column of %s is mapped to %s; map one of %q "+
				"(--map %[2]s=COLUMN, or COLUMN.KEY inside JSON)",
				p.old.name, required, p.old.columnNames())
		}
	}
	left := slices.DeleteFunc(p.old.columnNames(), func(name string) bool {
		column := p.old.exactly(name)
		return p.isMapped(column) || p.isBookkeeping(column) || column == p.order.by || slices.Contains(p.ignored, name)
	})
	if len(left) > 0 {
		return fmt.Errorf("outbox: the values in %q would be lost with the old rows; "+
			"map each column (--map header.NAME=COLUMN) or ignore it (--ignore COLUMN)", left)
	}
	return nil
}
