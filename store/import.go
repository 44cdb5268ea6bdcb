package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// ImportOptions say which rows of another outbox's table to move, and how to read them.
//
// Columns match in any case style: created_at finds "createdAt". Wherever an old column is read, COLUMN.KEY.KEY
// reads a value inside its JSON instead. Such keys are spelled exactly, in double quotes if they have a dot.
type ImportOptions struct {
	// Table is the old table, as written in SQL: outbox, legacy.outbox or "Outbox".
	Table string
	// PendingColumn marks the unpublished rows: it has one of PendingValues, in any letter case, or
	// with none given it is null. The value "null" also matches null. Set All instead if every row is unpublished.
	PendingColumn string
	PendingValues []string
	// PendingIf is for a test of several columns. Each entry is a column and its values, read as the
	// two fields above are, and a row is unpublished if all of them hold.
	PendingIf map[string][]string
	All       bool
	// Columns maps the outbox's insert columns, and "header.NAME", to the old ones. Those of
	// the same name, and Debezium's, need no entry.
	Columns map[string]string
	// Ignore lists old columns whose values may be lost. Any other that is not carried
	// over is an error, apart from usual bookkeeping such as status and attempts.
	Ignore []string
	// OrderBy is the old column that gives the events' order. The default is an integer column named sequence,
	// seq or id; else a serial column; else the time of creation, even if ignored; else the order of writing.
	OrderBy string
	// OutOfOrder allows old events of keys that already have events in this outbox, and rows whose order is unknown.
	OutOfOrder bool
	// TakeOver is for an old table that has the name of the outbox's own. One transaction
	// adds "_old" to its name, migrates, lets its writers write, and moves the rows.
	TakeOver bool
	// DryRun changes nothing. It works out the columns, counts the rows, and fails if one could not be moved.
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
	// Statuses counts the old rows, from before the move, by the ten commonest values of the columns that are tested for values.
	Statuses map[string]int `json:"statuses,omitempty"`
	// NewIDs counts the matched rows whose id is missing or no UUID, and that get a new one.
	NewIDs int `json:"new_ids"`
	// RespelledIDs counts those whose UUID is text in another form than the lower case with hyphens that consumers will see.
	RespelledIDs int `json:"respelled_ids"`
	// WithoutTopic counts those with neither a topic nor an aggregate type, which go to [outbox.DefaultTopic].
	WithoutTopic int `json:"without_topic"`
	// TimeZone is the session's, if the times of creation may have no zone of their own and so are read in it.
	TimeZone string `json:"time_zone,omitempty"`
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
// An id that is a UUID is kept. One that is replaced or respelled is counted in the result, and goes
// in the header imported_id. Every event gets the header imported_from. Validators are not applied.
func (s *Store) Import(ctx context.Context, options ImportOptions) (result ImportResult, err error) {
	hasTest := options.PendingColumn != "" || len(options.PendingIf) > 0
	if options.All == hasTest || options.PendingColumn == "" && len(options.PendingValues) > 0 {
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
	if err != nil {
		return err
	} else if r.options.DryRun {
		return r.rehearse(ctx, plan, found.version == SchemaVersion)
	}
	return r.move(ctx, plan)
}

// oldRow is one version of a row, since the old table may have no usable key. Its label names it in an error.
type oldRow struct{ table, place, version, label string }

func (o *oldRow) fields() []any { return []any{&o.table, &o.place, &o.version, &o.label} }

var errRowsChanged = errors.New("outbox: the old rows keep changing, or a trigger or policy keeps them from being deleted; stop the old relay and run this again")

func (r *importRun) move(ctx context.Context, plan *importPlan) error {
	const patience = 5
	for stalls := 0; ; {
		var rows []oldRow
		err := r.read(ctx, plan.list(importPass).each(collect(&rows, (*oldRow).fields)))
		if isBadRow(err) {
			return cmp.Or(r.rehearse(ctx, plan, true), err)
		}
		before := r.result.Moved
		r.result.Matched = max(r.result.Matched, before+len(rows))
		if err == nil {
			err = r.inSteps(ctx, plan, rows, func(rows []oldRow) error { return r.moveStep(ctx, plan, rows) })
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

// moveStep moves all the rows or none.
func (r *importRun) moveStep(ctx context.Context, plan *importPlan, rows []oldRow) error {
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
	if err != nil {
		return err
	}
	if r.result.Moved += len(rows); r.options.Progress != nil {
		r.options.Progress(r.result.Moved, r.result.Matched)
	}
	return nil
}
