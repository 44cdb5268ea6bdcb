package store

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// These statements call the old table o. They are verbatim, since its names may contain the outbox's.

func oldColumn(name string) string { return "o." + pgx.Identifier{name}.Sanitize() }

// text is the old value of one of the outbox's columns.
func (p importPlan) text(ours string) string {
	switch column := p.columns[ours]; {
	case column == "":
		return "NULL::text"
	case p.old.types[column] == "bytea" && ours == "id":
		return "encode(" + oldColumn(column) + ", 'hex')"
	case p.old.types[column] == "bytea":
		return "convert_from(" + oldColumn(column) + ", 'UTF8')"
	default:
		return oldColumn(column) + "::text"
	}
}

// pending selects from the unpublished rows, with the values as $1.
func (p importPlan) pending(selected, rest string) statement {
	where := "$1::text[] IS NOT NULL"
	switch {
	case len(p.pendingValues) > 0 && p.old.types[p.pendingColumn] == "boolean":
		where = oldColumn(p.pendingColumn) + " = ANY ($1::text[]::boolean[])"
	case len(p.pendingValues) > 0:
		where = "lower(" + oldColumn(p.pendingColumn) + "::text) = ANY (ARRAY(SELECT lower(unnest($1::text[]))))"
	case p.pendingColumn != "":
		where += " AND " + oldColumn(p.pendingColumn) + " IS NULL"
	}
	return verbatim(fmt.Sprintf("SELECT %s FROM %s o WHERE %s %s", selected, p.old.name, where, rest), append([]string{}, p.pendingValues...))
}

func (p importPlan) count() statement { return p.pending("count(*)", "") }

// statuses counts the commonest values of the column that marks unpublished rows.
func (p importPlan) statuses() statement {
	return verbatim(fmt.Sprintf("SELECT coalesce(left(%s::text, 40), 'NULL'), count(*) FROM %s o GROUP BY 1 ORDER BY 2 DESC LIMIT 10", oldColumn(p.pendingColumn), p.old.name))
}

// tied finds rows of one key that the order column does not tell apart, unless they were
// written together and lie in that order. An update moves them, and may leave no other trace.
func (p importPlan) tied() statement {
	doubtful := "min(o.xmin::text) <> max(o.xmin::text)"
	if p.updatesPendingRows() {
		doubtful = "count(*) > 1"
	}
	return p.pending("true", fmt.Sprintf("GROUP BY %s, coalesce(%s, %s), %s HAVING %s LIMIT 1",
		p.text("aggregate_id"), p.text("topic"), p.text("aggregate_type"), oldColumn(p.orderColumn), doubtful))
}

func (p importPlan) list(limit int) statement {
	order := "age(o.xmin) DESC, o.cmin::text::bigint, o.tableoid, o.ctid"
	if p.orderColumn != "" {
		order = oldColumn(p.orderColumn) + ", " + order
	}
	return p.pending("o.tableoid::text, o.ctid::text, o.xmin::text, coalesce('id ' || "+p.text("id")+", 'ctid ' || o.ctid)",
		fmt.Sprintf("ORDER BY %s LIMIT %d", order, limit))
}

// overtaken finds an old row whose key has an event here that was not imported.
func (p importPlan) overtaken(names names) statement {
	sameKey := func(t table, state string) string {
		return fmt.Sprintf(`EXISTS (SELECT FROM %s e WHERE hashtext(e.aggregate_id) = hashtext(%[2]s COLLATE "C") AND e.aggregate_id = %[2]s COLLATE "C" AND %s
			AND e.topic = coalesce(nullif(%s, ''), nullif(%s, ''), '%s') COLLATE "C" AND e.headers -> 'imported_from' IS NULL)`,
			names.apply(string(t)), p.text("aggregate_id"), state, p.text("topic"), p.text("aggregate_type"), outbox.DefaultTopic)
	}
	return p.pending("true", "AND ("+sameKey(eventsTable, "e.dead_at IS NULL")+" OR "+sameKey(eventsTable, "e.dead_at IS NOT NULL")+" OR "+sameKey(historyTable, "true")+") LIMIT 1")
}

// setByTheOutbox are the header names that an old row's headers must give up.
var setByTheOutbox = []string{
	outbox.HeaderID, outbox.HeaderEventType, outbox.HeaderAggregateType, outbox.HeaderAggregateID, outbox.HeaderOccurredAt, outbox.HeaderSequence,
	outbox.HeaderSchemaVersion, outbox.HeaderContentType, outbox.HeaderTraceParent, outbox.HeaderTraceState, "_watermill_message_uuid",
}

// move returns how many of the rows were still as listed.
func (p importPlan) move(names names, rows []oldRow) statement {
	var tables, places, versions []string
	for _, row := range rows {
		tables, places, versions = append(tables, row.table), append(places, row.place), append(versions, row.version)
	}
	headerNames, headerValues := []string{"imported_from"}, []string{"$6::text"}
	for _, ours := range slices.Sorted(maps.Keys(p.columns)) {
		if name, isHeader := strings.CutPrefix(ours, headerMapping); isHeader {
			headerNames, headerValues = append(headerNames, name), append(headerValues, p.text(ours))
		}
	}
	binary, createdAt := "convert_to("+p.text("payload_binary")+", 'UTF8')", "NULL"
	if column := p.columns["payload_binary"]; p.old.types[column] == "bytea" {
		binary = oldColumn(column)
	}
	if column := p.columns["created_at"]; column != "" {
		createdAt = oldColumn(column)
	}
	var read []string
	for _, ours := range []string{"id", "aggregate_type", "aggregate_id", "event_type", "topic", "content_type", "schema_version", "traceparent", "tracestate", "payload"} {
		read = append(read, p.text(ours)+" AS "+ours)
	}
	return verbatim(fmt.Sprintf(`
		WITH moved AS (
			DELETE FROM %s o USING unnest($1::text[]::oid[], $2::text[]::tid[], $3::text[]::xid[]) WITH ORDINALITY AS w(tab, place, version, position)
			WHERE o.ctid = ANY ($2::text[]::tid[]) AND o.ctid = w.place AND o.tableoid = w.tab AND o.xmin = w.version
			RETURNING w.position, %s, %s AS payload_binary, %s::timestamptz AS created_at, ARRAY[%s] AS header_values,
			          nullif(nullif(%s, '')::jsonb, 'null') AS headers),
		added AS (
			INSERT INTO %s (id, created_at, aggregate_type, aggregate_id, event_type, topic, content_type, schema_version,
			                traceparent, tracestate, payload, payload_binary, headers)
			SELECT coalesce(kept_id, %s()), coalesce(created_at, clock_timestamp()), aggregate_type, aggregate_id, event_type, topic,
			       coalesce(content_type, headers ->> 'content-type'), coalesce(schema_version::integer, 1),
			       coalesce(traceparent, headers ->> 'traceparent'), coalesce(tracestate, headers ->> 'tracestate'),
			       CASE WHEN payload_binary IS NULL THEN coalesce(payload, 'null')::json END, payload_binary,
			       (SELECT jsonb_object_agg(CASE WHEN lower(key) = ANY ($4::text[]) THEN 'imported_' || key ELSE key END, value) FROM (
			            SELECT * FROM jsonb_each_text(headers) WHERE key NOT IN ('content-type', 'traceparent', 'tracestate')
			            UNION ALL SELECT * FROM unnest($5::text[], header_values)
			            UNION ALL SELECT 'imported_id', id WHERE kept_id IS NULL) AS header WHERE value IS NOT NULL)
			FROM moved, LATERAL (SELECT CASE WHEN id ~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$' THEN id::uuid END AS kept_id) AS k
			ORDER BY position)
		SELECT count(*) FROM moved`,
		p.old.name, strings.Join(read, ", "), binary, createdAt, strings.Join(headerValues, ", "), p.text("headers"),
		names.apply(string(eventsTable)), names.apply("public.outbox_new_id")),
		tables, places, versions, setByTheOutbox, headerNames, p.old.bareName)
}
