package store

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// usualNames lists, for each insert column, the old columns that need no mapping.
var usualNames = map[string][]string{
	"id": {"event_id", "id"}, "aggregate_type": {"aggregate_type", "aggregatetype"}, "aggregate_id": {"aggregate_id", "aggregateid"},
	"event_type": {"event_type", "type"}, "payload": {"payload"}, "payload_binary": {"payload_binary"}, "topic": {"topic"},
	"headers": {"headers"}, "content_type": {"content_type"}, "schema_version": {"schema_version"},
	"traceparent": {"traceparent"}, "tracestate": {"tracestate"}, "created_at": {"created_at", "timestamp"},
}

var (
	// progressColumns are those that a relay changes while an event is still unpublished.
	progressColumns = []string{"status", "attempts", "retries", "retry_count", "last_error", "updated_at"}
	// bookkeeping columns say nothing about the event itself.
	bookkeeping = slices.Concat(progressColumns, []string{"published_at", "processed_at", "sent_at"})
)

const headerMapping = "header."

// importPlan is how to read an old table. Its column names are the table's own, unquoted.
type importPlan struct {
	old           oldTable
	columns       map[string]string
	pendingColumn string
	pendingValues []string
	orderColumn   string
	orderName     string
	hasIgnored    bool
}

func newImportPlan(old oldTable, options ImportOptions) (p importPlan, err error) {
	p = importPlan{old: old, columns: map[string]string{}, pendingValues: options.PendingValues, hasIgnored: len(options.Ignore) > 0}
	find := func(name string) string {
		column, findErr := old.column(name)
		err = cmp.Or(err, findErr)
		return column
	}
	for ours, theirs := range options.Columns {
		if header, isHeader := strings.CutPrefix(ours, headerMapping); usualNames[ours] == nil && (!isHeader || header == "") {
			return p, fmt.Errorf("outbox: %q cannot be mapped; use header.NAME or one of %s", ours, strings.Join(slices.Sorted(maps.Keys(usualNames)), ", "))
		}
		p.columns[ours] = find(theirs)
	}
	accounted := slices.Clone(bookkeeping)
	for _, name := range options.Ignore {
		accounted = append(accounted, find(name))
	}
	p.addUsualColumns(accounted)
	if !options.All {
		p.pendingColumn = find(options.PendingColumn)
	}
	if p.orderColumn = p.usualOrder(); options.OrderBy != "" {
		p.orderColumn = find(options.OrderBy)
	}
	p.orderName = cmp.Or(p.orderColumn, "the order of writing")
	return p, cmp.Or(err, p.checkComplete(append(accounted, p.pendingColumn, p.orderColumn)))
}

// column accepts any letter case, unless that is ambiguous.
func (old oldTable) column(name string) (string, error) {
	all := slices.Sorted(maps.Keys(old.types))
	if name = strings.Trim(name, `"`); old.types[name] != "" {
		return name, nil
	}
	if alike := slices.DeleteFunc(slices.Clone(all), func(column string) bool { return !strings.EqualFold(column, name) }); len(alike) == 1 {
		return alike[0], nil
	}
	return "", fmt.Errorf("outbox: %s has no column %q; it has %q", old.name, name, all)
}

func (p importPlan) addUsualColumns(skipped []string) {
	skipped = slices.AppendSeq(slices.Clone(skipped), maps.Values(p.columns))
	for ours, names := range usualNames {
		for _, name := range names {
			column, err := p.old.column(name)
			target := ours
			if ours == "payload" && p.old.types[column] == "bytea" {
				target = "payload_binary"
			}
			fits := ours != "created_at" || strings.HasPrefix(p.old.types[column], "timestamp")
			if err == nil && fits && p.columns[target] == "" && !slices.Contains(skipped, column) {
				p.columns[target] = column
			}
		}
	}
}

func (p importPlan) usualOrder() string {
	for _, name := range []string{"sequence", "seq", "id"} {
		if column, _ := p.old.column(name); slices.Contains([]string{"smallint", "integer", "bigint"}, p.old.types[column]) {
			return column
		}
	}
	return p.columns["created_at"]
}

func (p importPlan) checkComplete(accounted []string) error {
	for _, required := range []string{"aggregate_id", "event_type", "payload"} {
		if p.columns[required] == "" && (required != "payload" || p.columns["payload_binary"] == "") {
			return fmt.Errorf("outbox: no column of %s is mapped to %s; map one of %q (--map %[2]s=COLUMN)", p.old.name, required, slices.Sorted(maps.Keys(p.old.types)))
		}
	}
	accounted = slices.AppendSeq(accounted, maps.Values(p.columns))
	left := slices.DeleteFunc(slices.Sorted(maps.Keys(p.old.types)), func(column string) bool { return slices.Contains(accounted, column) })
	if len(left) > 0 {
		return fmt.Errorf("outbox: the values in %q would be lost with the old rows; map each column (--map header.NAME=COLUMN) or ignore it (--ignore COLUMN)", left)
	}
	return nil
}

func (p importPlan) updatesPendingRows() bool {
	hasStatus := len(p.pendingValues) > 0 && p.old.types[p.pendingColumn] != "boolean"
	return hasStatus || p.hasIgnored || slices.ContainsFunc(progressColumns, func(name string) bool { return p.old.types[name] != "" })
}
