package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// statement is SQL with its arguments and what to do with each row.
type statement struct {
	sql  string
	args []any
	row  func(pgx.Row) error
	// formats gives each column's wire format. By default all are binary.
	formats []int16
	// isVerbatim keeps the store's schema and prefix from being put in.
	isVerbatim bool
}

func sqlOf(sql string, args ...any) statement {
	return statement{sql: sql, args: args, formats: []int16{pgx.BinaryFormatCode}}
}

// verbatim is sqlOf for SQL with names that are not ours.
func verbatim(sql string, args ...any) statement {
	s := sqlOf(sql, args...)
	s.isVerbatim = true
	return s
}

// each has every row of the result passed to a function.
func (s statement) each(row func(pgx.Row) error) statement {
	s.row = row
	return s
}

// into has the result's row, if there is one, scanned into targets.
func (s statement) into(targets ...any) statement {
	return s.each(func(row pgx.Row) error { return row.Scan(targets...) })
}

// collect is for each: it scans a row into the fields of a new element of a list.
func collect[T any](list *[]T, fields func(*T) []any) func(pgx.Row) error {
	return func(row pgx.Row) error {
		var element T
		err := row.Scan(fields(&element)...)
		*list = append(*list, element)
		return err
	}
}

// indexesOnly pins the plans of the relay's statements. A queue's statistics are
// wrong most of the time: it was empty when they were taken, and now it is not.
var indexesOnly = sqlOf(`
	SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	       set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
	       set_config('max_parallel_workers_per_gather', '0', true)`)

// transact runs statements as one transaction in one round trip, so a client that
// freezes leaves no transaction open. Each statement gets a fresh snapshot.
func (s *Store) transact(ctx context.Context, statements ...statement) error {
	all := make([]statement, 0, len(statements)+2)
	all = append(all, sqlOf("BEGIN ISOLATION LEVEL READ COMMITTED"))
	all = append(append(all, statements...), sqlOf("COMMIT"))
	return s.explain(s.withConn(ctx, func(conn *pgx.Conn) error {
		err := s.send(ctx, conn, all...)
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
		if !statement.isVerbatim {
			statement.sql = s.names.apply(statement.sql)
		}
		batch.ExecParams(statement.sql, params.ParamValues, description.ParamOIDs, params.ParamFormats, statement.formats)
	}
	results := conn.PgConn().ExecBatch(ctx, &batch)
	var rowErr error
	for _, statement := range statements {
		if !results.NextResult() {
			break
		}
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		for rowErr == nil && statement.row != nil && rows.Next() {
			rowErr = statement.row(rows)
		}
		rows.Close()
	}
	return errors.Join(results.Close(), rowErr)
}
