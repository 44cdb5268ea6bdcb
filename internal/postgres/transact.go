package postgres

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/postgres/primary"
)

var (
	readCommitted = sqlOf("BEGIN ISOLATION LEVEL READ COMMITTED")
	// planOnce has the settings of [indexesOnly] and [seeEveryRow] too, since a statement costs more than a setting does.
	planOnce = sqlOf(pinPlans + `,
		set_config('plan_cache_mode', 'force_generic_plan', true), set_config('row_security', 'off', true)`)
)

// transact runs statements as one transaction in one round trip, so a client that
// freezes leaves no transaction open. Each statement gets a fresh snapshot.
func (d *Driver) transact(ctx context.Context, statements ...statement) error {
	return d.inTransaction(ctx, d.send, slices.Concat([]statement{readCommitted, seeEveryRow}, statements))
}

// transactPrepared is transact for the statements that a relay runs for every event, which take longer to plan than to run. Each
// connection plans them once, under the settings of [indexesOnly], which steer the planner to indexes. The table may be empty at
// that moment, when any index looks as good as another, so each statement must be written so that only one index can serve it.
func (d *Driver) transactPrepared(ctx context.Context, statements ...statement) error {
	return d.inTransaction(ctx, d.sendPrepared, slices.Concat([]statement{readCommitted, planOnce}, statements))
}

// sendFunc is [Driver.send] or [Driver.sendPrepared].
type sendFunc func(context.Context, *pgx.Conn, ...statement) error

// inTransaction sends statements of which the first begins a transaction, and ends that transaction.
func (d *Driver) inTransaction(ctx context.Context, send sendFunc, statements []statement) error {
	statements = append(statements, sqlOf("COMMIT"))
	if d.relaySlots != nil {
		if err := d.relaySlots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer d.relaySlots.Release(1)
		send, statements = d.send, slices.Insert(statements, 1, briefLockWait)
	}
	return d.explain(d.withPrimary(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := send(ctx, conn, statements...)
		// After an error the server skips the rest of the pipeline, and so the COMMIT that would end the transaction.
		const idle = 'I'
		if err != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != idle {
			err = errors.Join(err, conn.PgConn().Exec(ctx, "ROLLBACK").Close())
		}
		return err
	}))
}

// send sends statements in one round trip. They are not prepared, whatever the pool's exec mode, so they
// need no state on the server and pass through any pooler.
func (d *Driver) send(ctx context.Context, conn *pgx.Conn, statements ...statement) error {
	var batch pgconn.Batch
	var params pgx.ExtendedQueryBuilder
	for _, statement := range statements {
		// Naming the types lets arrays travel in binary without asking the server first.
		var description pgconn.StatementDescription
		for _, arg := range statement.args {
			argType, known := conn.TypeMap().TypeForValue(arg)
			if !known {
				return fmt.Errorf("outbox: pgx has no PostgreSQL type for %T", arg)
			}
			description.ParamOIDs = append(description.ParamOIDs, argType.OID)
		}
		if err := params.Build(conn.TypeMap(), &description, statement.args); err != nil {
			return err
		}
		sql := statement.text(d.names)
		batch.ExecParams(sql, params.ParamValues, description.ParamOIDs, params.ParamFormats, statement.formats)
	}
	return execute(ctx, conn, &batch, statements)
}

// keepsStatements is the key, in a connection's custom data, that says whether statements may be prepared on it.
const keepsStatements = "outbox: keeps statements"

// nameSeed is for the hashes that name prepared statements.
var nameSeed = maphash.MakeSeed()

// namedSQL is a statement as it is prepared on a connection.
type namedSQL struct{ name, sql string }

// toPrepare remembers its results, since putting the outbox's names in a long statement takes longer than sending it.
func (d *Driver) toPrepare(s statement) namedSQL {
	if known, isKnown := d.prepared.Load(s.sql); isKnown {
		return known.(namedSQL)
	}
	sql := s.text(d.names)
	named := namedSQL{name: "outbox_" + strconv.FormatUint(maphash.String(nameSeed, sql), 36), sql: sql}
	d.prepared.Store(s.sql, named)
	return named
}

// sendPrepared is send with prepared statements, if the pool's exec mode prepares statements too and no
// pooler shares the connection's server process.
func (d *Driver) sendPrepared(ctx context.Context, conn *pgx.Conn, statements ...statement) error {
	known := conn.PgConn().CustomData()
	if known[keepsStatements] == nil {
		known[keepsStatements] = !primary.IsPooled(conn.PgConn()) &&
			conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	}
	if known[keepsStatements] == false {
		return d.send(ctx, conn, statements...)
	}
	var batch pgconn.Batch
	var params pgx.ExtendedQueryBuilder
	for _, statement := range statements {
		prepared := d.toPrepare(statement)
		description, err := conn.Prepare(ctx, prepared.name, prepared.sql)
		if err != nil {
			return err
		}
		if err := params.Build(conn.TypeMap(), description, statement.args); err != nil {
			return err
		}
		batch.ExecPrepared(description.Name, params.ParamValues, params.ParamFormats, statement.formats)
	}
	err := execute(ctx, conn, &batch, statements)
	if sqlState(err) == pgerrcode.InvalidSQLStatementName { // The application has run DISCARD ALL.
		known[keepsStatements] = false
	}
	return err
}

// execute sends a batch that was built from statements, and passes each result's rows to its statement.
func execute(ctx context.Context, conn *pgx.Conn, batch *pgconn.Batch, statements []statement) error {
	results := conn.PgConn().ExecBatch(ctx, batch)
	var rowErr error
	for _, statement := range statements {
		if !results.NextResult() {
			break
		}
		if statement.row == nil {
			_, _ = results.ResultReader().Close() // results.Close, below, reports this statement's error.
			continue
		}
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		for rowErr == nil && rows.Next() {
			rowErr = statement.row(rows)
		}
		rows.Close()
	}
	return errors.Join(results.Close(), rowErr)
}
