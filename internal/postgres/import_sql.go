package postgres

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/outbox/outbox"
)

// This file builds an import's statements. All use the alias o for the old table, whose rows are being imported. They are
// [verbatim], so the outbox's table prefix is not put into them, since the old table's own names may contain "outbox_".

func (p *importPlan) key() string { return p.columns["aggregate_id"].keyText() }

// topic returns SQL for the topic to which a row's event will go.
func (p *importPlan) topic() string {
	return fmt.Sprintf("coalesce(%s, '%s')", p.ownTopic(), outbox.DefaultTopic)
}

// ownTopic returns SQL for the row's topic, or else its aggregate type. It is null for a row that
// leaves its topic to the default.
func (p *importPlan) ownTopic() string {
	return fmt.Sprintf("coalesce(nullif(%s, ''), nullif(%s, ''))", p.columns["topic"].text(), p.columns["aggregate_type"].text())
}

// pending returns a query over the unpublished rows: SELECT selected FROM ... WHERE ... rest.
func (p *importPlan) pending(selected, rest string) statement {
	where, args := []string{"true"}, []any{}
	for _, c := range p.conditions {
		isNull := c.of.raw() + " IS NULL"
		if c.of.path != "" {
			isNull = c.of.text() + " IS NULL"
		}
		if len(c.values) == 0 {
			where = append(where, isNull)
			continue
		}
		args = append(args, c.values)
		values := fmt.Sprintf("ARRAY(SELECT lower(unnest($%d::text[])))", len(args))
		test := fmt.Sprintf("lower(%s) = ANY (%s)", c.of.text(), values)
		if c.of.isOf("boolean") {
			test = fmt.Sprintf("%s = ANY (array_remove(%s, '%s')::boolean[])", c.of.raw(), values, nullValue)
		}
		if slices.ContainsFunc(c.values, func(value string) bool { return strings.EqualFold(value, nullValue) }) {
			test = "(" + test + " OR " + isNull + ")"
		}
		where = append(where, test)
	}
	return verbatim(fmt.Sprintf("SELECT %s FROM %s o WHERE %s %s", selected, p.old.name, strings.Join(where, " AND "), rest),
		args...)
}

// count counts the unpublished rows, those that will get a new id, those whose id will be spelled differently,
// and those that go to the default topic.
func (p *importPlan) count() statement {
	id := p.columns["id"]
	return p.pending(fmt.Sprintf(`count(*), count(*) - count(%s), count(*) FILTER (WHERE %[1]s::text <> %s COLLATE "C"),
		count(*) - count(%s)`, id.uuid(), id.idText(), p.ownTopic()), "")
}

// statuses counts all old rows by their values in the status columns: those that the test for unpublished rows
// compares with a list of values. It gives the ten largest groups. hasStatus is false if there is no such column.
func (p *importPlan) statuses() (_ statement, hasStatus bool) {
	var values []string
	for _, c := range p.conditions {
		if len(c.values) > 0 {
			values = append(values, fmt.Sprintf("coalesce(left(%s, 40), 'NULL')", c.of.text()))
		}
	}
	return verbatim(fmt.Sprintf("SELECT concat_ws(', ', %s), count(*) FROM %s o GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
		strings.Join(values, ", "), p.old.name)), len(values) > 0
}

// alwaysMissing returns a row if there are unpublished rows and none has a value at this path in its JSON.
func (p *importPlan) alwaysMissing(path oldValue) statement {
	return p.pending("true", "HAVING count(*) > 0 AND count("+path.jsonText()+") = 0")
}

// sharedID returns a UUID that several unpublished rows have.
func (p *importPlan) sharedID() statement {
	id := p.columns["id"].uuid()
	return p.pending(id+"::text", "AND "+id+" IS NOT NULL GROUP BY 1 HAVING count(*) > 1 LIMIT 1")
}

// oldRowFields returns the SQL columns of an [oldRow]: three that identify a row's version, and a label for
// errors. The label comes from a whole column, never from a JSON path, since reading malformed JSON would fail.
func (p *importPlan) oldRowFields() string {
	id := p.columns["id"]
	if !id.exists() || id.path != "" {
		id, _ = p.old.column("id")
	}
	return "o.tableoid::text, o.ctid::text, o.xmin::text, coalesce('id ' || " + id.idText() + ", 'ctid ' || o.ctid)"
}

func (p *importPlan) list(limit int) statement {
	order := "age(o.xmin) DESC, o.cmin::text::bigint, o.tableoid, o.ctid"
	if p.order.by.exists() {
		order = p.order.key + ", " + order
	}
	return p.pending(p.oldRowFields(), fmt.Sprintf("ORDER BY %s LIMIT %d", order, limit))
}

// listUnordered lists a page of rows without reading the column that orders them, which may be the malformed one.
func (p *importPlan) listUnordered(offset, limit int) statement {
	return p.pending(p.oldRowFields(), fmt.Sprintf("ORDER BY o.tableoid, o.ctid OFFSET %d LIMIT %d", offset, limit))
}

// overtaken returns a row if some unpublished row's topic and aggregate id have an event in this
// outbox that was not imported. That event is newer, and yet would be published first.
func (p *importPlan) overtaken(names names) statement {
	sameKey := func(t table, state string) string {
		return fmt.Sprintf(`EXISTS (SELECT FROM %s e WHERE hashtext(e.aggregate_id) = hashtext(%[2]s COLLATE "C")
			AND e.aggregate_id = %[2]s COLLATE "C" AND %s AND e.topic = %s COLLATE "C"
			AND e.headers -> 'imported_from' IS NULL)`,
			names.of(t), p.key(), state, p.topic())
	}
	return p.pending("true", fmt.Sprintf("AND (%s OR %s OR %s) LIMIT 1",
		sameKey(eventsTable, "e.dead_at IS NULL"), sameKey(eventsTable, "e.dead_at IS NOT NULL"),
		sameKey(historyTable, "true")))
}

// setByTheOutbox lists the header names that the outbox reserves. An old header of such a name gets the prefix imported_.
var setByTheOutbox = []string{
	outbox.HeaderID, outbox.HeaderEventType, outbox.HeaderAggregateType, outbox.HeaderAggregateID, outbox.HeaderOccurredAt,
	outbox.HeaderSequence, outbox.HeaderSchemaVersion, outbox.HeaderContentType,
	outbox.HeaderTraceParent, outbox.HeaderTraceState, "_watermill_message_uuid",
}

// listedRows is a table w of the [oldRow] values in $1 to $3. isListed joins the old table to it by ctid and
// xmin. An update changes those, so the join leaves out a row that has been updated since it was listed.
const (
	listedRows = "unnest($1::text[]::oid[], $2::text[]::tid[], $3::text[]::xid[]) " +
		"WITH ORDINALITY AS w(tab, place, version, position)"
	isListed = "o.ctid = ANY ($2::text[]::tid[]) AND o.ctid = w.place AND o.tableoid = w.tab AND o.xmin = w.version"
)

// convert returns a statement that turns old rows into events, for both a move and a dry run:
//
//	WITH taken AS (<take>), converted AS (...) <rest>
//
// The function take gets the expressions to read, and returns the query that deletes or selects the listed rows.
// The SQL in rest finds their events in the query "converted", with a null id where an event needs a new one.
func (p *importPlan) convert(rows []oldRow, take func(read string) string, rest string) statement {
	var tables, places, versions []string
	for _, row := range rows {
		tables, places, versions = append(tables, row.table), append(places, row.place), append(versions, row.version)
	}
	headerNames, headerValues := []string{"imported_from"}, []string{"$6::text"}
	for _, ours := range slices.Sorted(maps.Keys(p.columns)) {
		if name, isHeader := strings.CutPrefix(ours, headerMapping); isHeader {
			headerNames, headerValues = append(headerNames, name), append(headerValues, p.columns[ours].text())
		}
	}
	read := []string{
		"w.position", p.columns["id"].idText() + " AS old_id", p.columns["id"].uuid() + " AS id", p.key() + " AS aggregate_id",
		p.columns["created_at"].time() + " AS created_at", p.columns["payload"].jsonText() + " AS payload",
		p.columns["payload_binary"].bytes() + " AS payload_binary",
		"ARRAY[" + strings.Join(headerValues, ", ") + "] AS header_values",
		"nullif(nullif(" + p.columns["headers"].text() + ", '')::jsonb, 'null') AS headers",
	}
	asText := []string{"aggregate_type", "event_type", "topic", "content_type", "schema_version", "traceparent", "tracestate"}
	for _, ours := range asText {
		read = append(read, p.columns[ours].text()+" AS "+ours)
	}
	if p.order.by.exists() { // The sort key is read only so that a dry run fails on a malformed one.
		read = append(read, "ROW("+p.order.key+") AS sort_key")
	}
	return verbatim(fmt.Sprintf(`
		WITH taken AS MATERIALIZED (%s),
		converted AS (
			SELECT position, id, coalesce(created_at, clock_timestamp()) AS created_at,
			       aggregate_type, aggregate_id, event_type, topic,
			       coalesce(content_type, headers ->> 'content-type') AS content_type,
			       coalesce(schema_version::integer, 1) AS schema_version,
			       coalesce(traceparent, headers ->> 'traceparent') AS traceparent,
			       coalesce(tracestate, headers ->> 'tracestate') AS tracestate,
			       CASE WHEN payload_binary IS NULL THEN coalesce(payload, 'null')::json END AS payload, payload_binary,
			       (SELECT jsonb_object_agg(CASE WHEN lower(key) = ANY ($4::text[]) THEN 'imported_' || key ELSE key END, value)
			        FROM (
			            SELECT * FROM jsonb_each_text(headers) WHERE key NOT IN ('content-type', 'traceparent', 'tracestate')
			            UNION ALL SELECT * FROM unnest($5::text[], header_values)
			            UNION ALL SELECT 'imported_id', old_id WHERE old_id COLLATE "C" IS DISTINCT FROM id::text) AS header
			        WHERE value IS NOT NULL) AS headers
			FROM taken)
		%s`, take(strings.Join(read, ", ")), rest),
		tables, places, versions, setByTheOutbox, headerNames, p.old.bareName)
}

// move returns a statement that deletes the rows and enqueues their events. It gives the number of
// rows that were still as listed.
func (p *importPlan) move(names names, rows []oldRow) statement {
	const columns = "created_at, aggregate_type, aggregate_id, event_type, topic, content_type, schema_version, " +
		"traceparent, tracestate, payload, payload_binary, headers"
	take := func(read string) string {
		return fmt.Sprintf("DELETE FROM %s o USING %s WHERE %s RETURNING %s", p.old.name, listedRows, isListed, read)
	}
	return p.convert(rows, take, fmt.Sprintf(`,
		added AS (INSERT INTO %s (id, %s) SELECT coalesce(id, %s()), %[2]s FROM converted ORDER BY position)
		SELECT count(*) FROM taken`, names.of(eventsTable), columns, names.apply("public.outbox_new_id")))
}

// rehearsal returns a statement that converts the rows and changes nothing. For each it gives the fields that
// [outbox.Event.Validate] can judge, and which of the events table's other rules it breaks, if any.
func (p *importPlan) rehearsal(names names, rows []oldRow, hasTables bool) statement {
	take := func(read string) string {
		return fmt.Sprintf("SELECT %s FROM %s o, %s WHERE %s", read, p.old.name, listedRows, isListed)
	}
	idIsTaken := "false"
	if hasTables {
		idIsTaken = "EXISTS (SELECT FROM " + names.of(eventsTable) + " e WHERE e.id = converted.id)"
	}
	return p.convert(rows, take, fmt.Sprintf(`
		SELECT coalesce(aggregate_type, ''), coalesce(aggregate_id, ''), coalesce(event_type, ''), coalesce(topic, ''),
			headers, CASE
			WHEN coalesce(octet_length(payload::text), octet_length(payload_binary)) > %d THEN 'the payload is over 16 MiB'
			WHEN schema_version < 1 THEN 'schema_version must be 1 or more'
			WHEN created_at NOT BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 00:00Z'
				THEN 'created_at must be in the years 1 to 9999'
			WHEN octet_length(content_type) > %d THEN 'content_type may have %[2]d bytes'
			WHEN greatest(octet_length(traceparent), octet_length(tracestate)) > 1024
				THEN 'traceparent and tracestate may have 1024 bytes each'
			WHEN %s THEN 'an event in this outbox has the same id'
			ELSE '' END
		FROM converted`, outbox.MaxPayloadBytes, outbox.MaxNameBytes, idIsTaken))
}
