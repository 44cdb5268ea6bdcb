package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

// ImportOptions say which rows of another outbox's table to move, and how to read them.
type ImportOptions struct {
	// Table is the old table, as written in SQL: outbox, legacy.outbox or "Outbox".
	Table string
	// PendingColumn marks the unpublished rows: it has one of PendingValues, in any letter
	// case, or with none given it is null. Set All instead if every row is unpublished.
	PendingColumn string
	PendingValues []string
	All           bool
	// Columns maps the outbox's insert columns, and "header.NAME", to the old ones. Those of
	// the same name, and Debezium's, need no entry.
	Columns map[string]string
	// Ignore lists old columns whose values may be lost. Any other that is not carried
	// over is an error, apart from usual bookkeeping such as status and attempts.
	Ignore []string
	// OrderBy is the old column that gives the events' order. The default is an integer
	// column named sequence, seq or id; else the time of creation; else the order of writing.
	OrderBy string
	// OutOfOrder allows old events of keys that already have events in this outbox, and rows that tie on OrderBy.
	OutOfOrder bool
	// TakeOver is for an old table that has the name of the outbox's own. One transaction
	// adds "_old" to its name, migrates, lets its writers write, and moves the rows.
	TakeOver bool
	// DryRun only counts the rows and works out the columns.
	DryRun bool
	// Progress, if set, is called after each step.
	Progress func(done, total int)
}

// ImportResult is what [Store.Import] found and did.
type ImportResult struct {
	// Table is the old table's name now.
	Table   string `json:"table"`
	Matched int    `json:"matched"`
	Moved   int    `json:"moved"`
	// Columns and OrderBy are the options with their defaults filled in.
	Columns map[string]string `json:"columns"`
	OrderBy string            `json:"order_by"`
	// Statuses, with PendingValues, counts the old rows by the ten commonest values, from before the move.
	Statuses map[string]int `json:"statuses,omitempty"`
}

const (
	importStep = 1000
	// importPass is how many rows are listed at once.
	importPass = 1_000_000
)

// Import moves unpublished rows from another outbox's table in the same database, in
// order. Each step deletes rows there and enqueues them here in one transaction, so it
// can be interrupted and run again. Stop the old relay first.
//
// An id that is a UUID is kept. Any other goes in the header imported_id. Every event
// gets the header imported_from. Validators are not applied.
func (s *Store) Import(ctx context.Context, options ImportOptions) (result ImportResult, err error) {
	if options.All == (options.PendingColumn != "") || options.All && len(options.PendingValues) > 0 {
		return result, errors.New("outbox: say which rows are unpublished: those with a column null, those with a value in it, or all")
	}
	err = s.withConn(ctx, func(conn *pgx.Conn) error {
		run := importRun{store: s, conn: conn, options: options, result: &result}
		if options.TakeOver {
			return run.takeOver(ctx)
		}
		return run.fromTable(ctx)
	})
	return result, err
}

type importRun struct {
	store   *Store
	conn    *pgx.Conn
	options ImportOptions
	result  *ImportResult
	// enclosing is the transaction of a take-over, in which steps are savepoints.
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
		return fmt.Errorf("outbox: %s has the name that this outbox needs; take it over (--take-over), or choose another table prefix or schema", old.name)
	}
	plan, err := r.plan(ctx, old)
	if err != nil {
		return err
	}
	found, err := r.store.inspect(ctx, r.conn)
	switch {
	case err != nil:
		return err
	case found.version == SchemaVersion && !r.options.OutOfOrder:
		err = r.checkOrder(ctx, plan)
	case !r.options.DryRun:
		err = r.store.checkVersion(found)
	}
	if err != nil || r.options.DryRun {
		return err
	}
	return r.move(ctx, plan)
}

func (r *importRun) plan(ctx context.Context, old oldTable) (importPlan, error) {
	plan, err := newImportPlan(old, r.options)
	if err != nil {
		return plan, err
	}
	r.result.Table, r.result.Columns, r.result.OrderBy = old.name, plan.columns, plan.orderName
	var tied bool
	looks := []statement{plan.count().into(&r.result.Matched)}
	if plan.orderColumn != "" && !r.options.OutOfOrder {
		looks = append(looks, plan.tied().into(&tied))
	}
	if len(plan.pendingValues) > 0 {
		r.result.Statuses = map[string]int{}
		looks = append(looks, plan.statuses().each(func(row pgx.Row) error {
			var status string
			var rows int
			err := row.Scan(&status, &rows)
			r.result.Statuses[status] = rows
			return err
		}))
	}
	if err := r.store.send(ctx, r.conn, looks...); err != nil || !tied {
		return plan, err
	}
	return plan, fmt.Errorf("outbox: some rows of one key have the same %s, so their order is unknown; "+
		"name a column that gives it (--order-by), or accept a guess (--out-of-order)", plan.orderColumn)
}

func (r *importRun) checkOrder(ctx context.Context, plan importPlan) error {
	var overtaken bool
	if err := r.store.send(ctx, r.conn, plan.overtaken(r.store.names).into(&overtaken)); err != nil || !overtaken {
		return err
	}
	return errors.New("outbox: some of these rows' keys already have events in this outbox, and would arrive after them; " +
		"let the old relay publish them, or accept that (--out-of-order)")
}

// oldRow is one version of a row, since the old table may have no usable key.
type oldRow struct{ table, place, version, id string }

var errRowsChanged = errors.New("outbox: the old rows keep changing, or a trigger or policy keeps them from being deleted; stop the old relay and run this again")

func (r *importRun) move(ctx context.Context, plan importPlan) error {
	const patience = 5
	for stalls := 0; ; {
		var rows []oldRow
		err := r.store.send(ctx, r.conn, plan.list(importPass).each(collect(&rows, func(o *oldRow) []any { return []any{&o.table, &o.place, &o.version, &o.id} })))
		before := r.result.Moved
		r.result.Matched = max(r.result.Matched, before+len(rows))
		for at := 0; at < len(rows) && err == nil; at += importStep {
			err = r.step(ctx, plan, rows[at:min(at+importStep, len(rows))])
		}
		if stalls++; r.result.Moved > before {
			stalls = 0
		}
		// Skipping a row that has changed would reorder its key, so the rest is listed afresh.
		again := errors.Is(err, errRowsChanged) && stalls < patience || err == nil && len(rows) == importPass
		if !again {
			return err
		}
	}
}

// step moves all the rows or, if one is not a valid event, those before it.
func (r *importRun) step(ctx context.Context, plan importPlan, rows []oldRow) error {
	moveAll := func(pgx.Tx) error {
		var moved int
		if err := r.store.send(ctx, r.conn, plan.move(r.store.names, rows).into(&moved)); err != nil || moved == len(rows) {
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
	switch state := sqlState(err); {
	case err == nil:
		if r.result.Moved += len(rows); r.options.Progress != nil {
			r.options.Progress(r.result.Moved, r.result.Matched)
		}
		return nil
	case !pgerrcode.IsDataException(state) && !pgerrcode.IsIntegrityConstraintViolation(state):
		return err
	case len(rows) == 1:
		return fmt.Errorf("outbox: the old row with %s cannot be moved; mend it or the mapping (a payload that is not JSON goes to payload_binary), and run this again: %w", rows[0].id, err)
	}
	if err := r.step(ctx, plan, rows[:len(rows)/2]); err != nil {
		return err
	}
	return r.step(ctx, plan, rows[len(rows)/2:])
}
