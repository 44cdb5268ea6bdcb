package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// plan works out how to read the old table (the one being imported), fills in the result, and
// refuses what would lose or reorder events.
func (r *importRun) plan(ctx context.Context, old oldTable) (*importPlan, error) {
	plan, err := newImportPlan(old, r.options)
	if err != nil {
		return nil, err
	}
	r.result.Table, r.result.OrderBy = old.name, cmp.Or(plan.order.by.name, "the order of writing")
	r.result.Columns = map[string]string{}
	for ours, theirs := range plan.columns {
		r.result.Columns[ours] = theirs.name
	}
	err = r.survey(ctx, &plan)
	if isBadRow(err) { // The survey met a malformed value. Only a rehearsal, a trial conversion, can name its row.
		err = cmp.Or(r.rehearse(ctx, &plan, false), err)
	}
	return &plan, err
}

// survey counts the old rows for the result. It refuses a JSON path that no row has, an id that several
// rows share, and rows whose order is unknown.
func (r *importRun) survey(ctx context.Context, plan *importPlan) error {
	var refusal error
	refuseIfFound := func(query statement, reason string) statement {
		return query.each(func(pgx.Row) error {
			refusal = cmp.Or(refusal, errors.New("outbox: "+reason))
			return nil
		})
	}
	queries := []statement{
		plan.count().into(&r.result.Matched, &r.result.NewIDs, &r.result.RespelledIDs, &r.result.WithoutTopic),
	}
	if created := plan.columns["created_at"]; created.isText() || created.isOf("timestamp without time zone", "date") {
		queries = append(queries, sqlOf("SELECT current_setting('TimeZone')").into(&r.result.TimeZone))
	}
	if statuses, hasStatus := plan.statuses(); hasStatus {
		r.result.Statuses = map[string]int{}
		queries = append(queries, statuses.each(func(row pgx.Row) error {
			var status string
			var rows int
			err := row.Scan(&status, &rows)
			r.result.Statuses[status] = rows
			return err
		}))
	}
	for _, ours := range slices.Sorted(maps.Keys(plan.columns)) {
		if theirs := plan.columns[ours]; theirs.path != "" {
			queries = append(queries, refuseIfFound(plan.alwaysMissing(theirs),
				fmt.Sprintf("no unpublished row has %s; keys inside JSON are spelled exactly, so correct it or map no %s",
					theirs.name, ours)))
		}
	}
	queries = append(queries, plan.sharedID().each(func(row pgx.Row) error {
		var id string
		err := row.Scan(&id)
		refusal = cmp.Or(refusal, fmt.Errorf("outbox: several old rows have the id %s, and consumers would drop all but one; "+
			"give each its own, or map another column to id", id))
		return err
	}))
	if !r.options.OutOfOrder {
		for _, doubt := range plan.orderDoubts() {
			queries = append(queries, refuseIfFound(doubt.found,
				doubt.reason+"; name a column that gives it (--order-by), or accept a guess (--out-of-order)"))
		}
	}
	err := r.read(ctx, queries...)
	return cmp.Or(err, refusal)
}

// read sends statements that change nothing. If the whole run is one transaction, it sets a
// savepoint, so that an error does not abort that transaction.
func (r *importRun) read(ctx context.Context, statements ...statement) error {
	if r.enclosing == nil {
		return r.db.send(ctx, r.conn, statements...)
	}
	return pgx.BeginFunc(ctx, r.enclosing, func(pgx.Tx) error { return r.db.send(ctx, r.conn, statements...) })
}

// checkOrder refuses old rows whose key (topic and aggregate id) already has an event in this
// outbox. That event is newer, so the old rows would be published out of order.
func (r *importRun) checkOrder(ctx context.Context, plan *importPlan) error {
	var overtaken bool
	err := r.read(ctx, plan.overtaken(r.db.names).into(&overtaken))
	if isBadRow(err) {
		return cmp.Or(r.rehearse(ctx, plan, true), err)
	} else if err != nil || !overtaken {
		return err
	}
	return errors.New("outbox: some of these rows' keys already have events in this outbox, and would arrive after them; " +
		"let the old relay publish them, or accept that (--out-of-order)")
}

// rehearse converts every unpublished row as a move would, and names one that cannot be moved. It only
// reads, so it locks no row, and works before the outbox's tables exist: hasTables says whether they do.
func (r *importRun) rehearse(ctx context.Context, plan *importPlan, hasTables bool) error {
	convert := func(rows []oldRow) error {
		return r.read(ctx, plan.rehearsal(r.db.names, rows, hasTables).each(checkConverted))
	}
	for offset := 0; ; offset += importPass {
		var rows []oldRow
		if err := r.read(ctx, plan.listUnordered(offset, importPass).each(collect(&rows, (*oldRow).fields))); err != nil {
			return fmt.Errorf("outbox: cannot tell which rows of %s are unpublished: %w", plan.old.name, err)
		}
		if err := r.inSteps(ctx, plan, rows, convert); err != nil || len(rows) < importPass {
			return err
		}
	}
}

// checkConverted applies the rules of the outbox's table to an old row that [importPlan.rehearsal]
// has converted to an event's fields.
func checkConverted(row pgx.Row) error {
	// The server has checked the payload and does not send it. A binary content type lets the event pass without one.
	event := outbox.Event{ContentType: "application/octet-stream"}
	var problem string
	if err := row.Scan(&event.AggregateType, &event.AggregateID, &event.Type,
		&event.Topic, &event.Headers, &problem); err != nil {
		return err
	}
	if problem != "" {
		return fmt.Errorf("%w: %s", outbox.ErrInvalidEvent, problem)
	}
	return event.Validate()
}
