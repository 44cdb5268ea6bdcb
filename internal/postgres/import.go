package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
)

// An import moves the unpublished rows of another outbox's table, the old table, into this outbox.
// For `outbox import --from legacy --pending-if-null sent_at`, it goes like this:
//
//  1. Describe the old table from the catalog (import_table.go).
//  2. Plan which old value feeds each of our columns, and which gives the order (import_plan.go, import_order.go).
//  3. Survey the rows, and refuse an import that would lose or reorder events (import_check.go).
//  4. List the rows whose sent_at is null, in order, and move them a step at a time. One statement deletes
//     a step's rows and inserts their events, so an interrupted import can be run again.
//
// A dry run rehearses step 4 instead: it converts the rows as a move would, and only checks the result.

const (
	// importStep is how many rows one transaction moves.
	importStep = 1000
	// importPass is how many rows are listed at once.
	importPass = 1_000_000
)

// Import moves the old table's unpublished rows into this outbox. It keeps one connection for the whole run.
func (d *Driver) Import(ctx context.Context, options driver.ImportOptions) (result driver.ImportResult, err error) {
	err = d.pool.Use(ctx, func(conn *pgx.Conn) error {
		run := importRun{db: d, conn: conn, options: options, result: &result}
		if options.TakeOver {
			return run.takeOver(ctx)
		}
		return run.fromTable(ctx)
	})
	return result, err
}

// importRun is one call of Import.
type importRun struct {
	db      *Driver
	conn    *pgx.Conn
	options driver.ImportOptions
	result  *driver.ImportResult
	// enclosing is nil unless the run is a take-over, which renames the old table and creates the outbox's in
	// its place. It is then the one transaction of the whole run, in which each step is a savepoint.
	enclosing pgx.Tx
}

func (r *importRun) fromTable(ctx context.Context) error {
	old, err := r.describe(ctx, r.options.Table)
	switch {
	case err != nil:
		return err
	case old.isOurs:
		return fmt.Errorf("outbox: %s is this outbox's own table; name the old one", old.name)
	case old.hasOurName:
		return fmt.Errorf("outbox: %s has the name that this outbox needs; "+
			"take it over (--take-over), or choose another table prefix or schema", old.name)
	}
	plan, err := r.plan(ctx, old)
	if err != nil {
		return err
	}
	found, err := r.db.inspect(ctx, r.conn)
	switch {
	case err != nil:
		return err
	case found.isCurrent && !r.options.OutOfOrder:
		err = r.checkOrder(ctx, plan)
	case !r.options.DryRun:
		err = r.db.requireCurrent(found)
	}
	if err != nil {
		return err
	} else if r.options.DryRun {
		return r.rehearse(ctx, plan, found.isCurrent)
	}
	return r.move(ctx, plan)
}

// oldRow names one version of a row by its tableoid, ctid and xmin, since the old table may have no usable key.
// Its label names the row in an error.
type oldRow struct{ table, place, version, label string }

func (o *oldRow) fields() []any { return []any{&o.table, &o.place, &o.version, &o.label} }

var errRowsChanged = errors.New("outbox: the old rows keep changing, or a trigger or policy keeps them from being deleted; " +
	"stop the old relay and run this again")

// move lists the unpublished rows and moves them, until none is left.
func (r *importRun) move(ctx context.Context, plan *importPlan) error {
	const maxStalls = 5 // Passes in a row that move nothing.
	for stalls := 0; ; {
		var rows []oldRow
		err := r.read(ctx, plan.list(importPass).each(collect(&rows, (*oldRow).fields)))
		if isBadRow(err) {
			return cmp.Or(r.rehearse(ctx, plan, true), err) // The rehearsal finds out which row it is.
		}
		before := r.result.Moved
		r.result.Matched = max(r.result.Matched, before+len(rows))
		if err == nil {
			err = r.inSteps(ctx, plan, rows, func(rows []oldRow) error { return r.moveStep(ctx, plan, rows) })
		}
		stalls++
		if r.result.Moved > before {
			stalls = 0
		}
		// If a row changed after it was listed, skipping it would let its aggregate's later rows overtake
		// it. So the remaining rows are listed afresh.
		again := errors.Is(err, errRowsChanged) && stalls < maxStalls || err == nil && len(rows) == importPass
		if !again {
			return err
		}
	}
}

// moveStep moves all the rows or none.
func (r *importRun) moveStep(ctx context.Context, plan *importPlan, rows []oldRow) error {
	moveAll := func(pgx.Tx) error {
		var moved int
		if err := r.db.send(ctx, r.conn, plan.move(r.db.names, rows).into(&moved)); err != nil || moved == len(rows) {
			return err
		}
		return errRowsChanged
	}
	var err error
	if r.enclosing != nil {
		err = pgx.BeginFunc(ctx, r.enclosing, moveAll)
	} else {
		err = pgx.BeginTxFunc(ctx, r.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, moveAll)
	}
	if err != nil {
		return err
	}
	r.result.Moved += len(rows)
	if r.options.Progress != nil {
		r.options.Progress(r.result.Moved, r.result.Matched)
	}
	return nil
}
