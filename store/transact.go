package store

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

// transact runs statements as one transaction in one round trip, so a client that
// freezes leaves no transaction open. Each statement gets a fresh snapshot.
func (s *Store) transact(ctx context.Context, statements ...statement) error {
	return s.inTransaction(ctx, s.send, statements)
}

// transactOften is transact for the statements that a relay runs for every event, which take
// longer to plan than to run. A plan may date from when the table was empty, so each
// statement must leave [indexesOnly] just one way to run it.
func (s *Store) transactOften(ctx context.Context, statements ...statement) error {
	onePlan := sqlOf(pinPlans + `, set_config('plan_cache_mode', 'force_generic_plan', true)`)
	return s.inTransaction(ctx, s.sendPrepared, append([]statement{onePlan}, statements...))
}

func (s *Store) inTransaction(ctx context.Context, send func(context.Context, *pgx.Conn, ...statement) error, statements []statement) error {
	all := slices.Concat([]statement{sqlOf("BEGIN ISOLATION LEVEL READ COMMITTED"), seeEveryRow}, statements, []statement{sqlOf("COMMIT")})
	return s.explain(s.withPrimary(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := send(ctx, conn, all...)
		if err != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
			err = errors.Join(err, conn.PgConn().Exec(ctx, "ROLLBACK").Close())
		}
		return err
	}))
}

// send pipelines statements as unnamed ones, whatever the pool's exec mode: those
// need no state on the server, so they pass through any pooler.
func (s *Store) send(ctx context.Context, conn *pgx.Conn, statements ...statement) error {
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
		batch.ExecParams(statement.text(s.names), params.ParamValues, description.ParamOIDs, params.ParamFormats, statement.formats)
	}
	return execute(ctx, conn, &batch, statements)
}

// keepsStatements is the key under which a connection remembers whether it may prepare statements.
const keepsStatements = "outbox: keeps statements"

var nameSeed = maphash.MakeSeed()

// sendPrepared is send with named statements, if the pool's exec mode uses them and the
// connection has a backend to itself.
func (s *Store) sendPrepared(ctx context.Context, conn *pgx.Conn, statements ...statement) error {
	known := conn.PgConn().CustomData()
	if known[keepsStatements] == nil {
		known[keepsStatements] = !primary.IsPooled(conn.PgConn()) && conn.Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	}
	if known[keepsStatements] == false {
		return s.send(ctx, conn, statements...)
	}
	var batch pgconn.Batch
	var params pgx.ExtendedQueryBuilder
	for _, statement := range statements {
		sql := statement.text(s.names)
		description, err := conn.Prepare(ctx, "outbox_"+strconv.FormatUint(maphash.String(nameSeed, sql), 36), sql)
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

func execute(ctx context.Context, conn *pgx.Conn, batch *pgconn.Batch, statements []statement) error {
	results := conn.PgConn().ExecBatch(ctx, batch)
	var rowErr error
	for _, statement := range statements {
		if !results.NextResult() {
			break
		}
		if statement.row == nil {
			_, _ = results.ResultReader().Close() // Closing the results reports its error.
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
