package postgres

import (
	"github.com/jackc/pgx/v5"
)

// statement is SQL with its arguments, and what to do with each row of its result. Statements are values, so
// that several can be sent in one round trip:
//
//	d.transact(ctx, sqlOf("SELECT count(*) FROM public.outbox_holds").into(&held), sqlOf(...).each(...))
type statement struct {
	sql  string
	args []any
	row  func(pgx.Row) error
	// formats gives each column's wire format. By default all are binary.
	formats []int16
	// isVerbatim keeps the outbox's schema and table prefix from being put in.
	isVerbatim bool
}

func sqlOf(sql string, args ...any) statement {
	return statement{sql: sql, args: args, formats: []int16{pgx.BinaryFormatCode}}
}

// verbatim is sqlOf for SQL that names a user's tables or columns, which may contain "outbox_" and must not be rewritten.
func verbatim(sql string, args ...any) statement {
	s := sqlOf(sql, args...)
	s.isVerbatim = true
	return s
}

func (s statement) text(names names) string {
	if s.isVerbatim {
		return s.sql
	}
	return names.apply(s.sql)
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

// collect returns a function for [statement.each] that appends each row to a list. It scans the
// columns into the pointers that fields gives for a new element.
func collect[T any](list *[]T, fields func(*T) []any) func(pgx.Row) error {
	return func(row pgx.Row) error {
		var element T
		err := row.Scan(fields(&element)...)
		*list = append(*list, element)
		return err
	}
}

// collectColumn is [collect] for a result with one column.
func collectColumn[T any](list *[]T) func(pgx.Row) error {
	return collect(list, func(value *T) []any { return []any{value} })
}

const pinPlans = `
	SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	       set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
	       set_config('max_parallel_workers_per_gather', '0', true)`

// indexesOnly makes a transaction's later statements walk indexes, whatever the planner estimates. A queue's
// statistics are wrong most of the time: they may be taken while the table is empty, and used when it is full.
var indexesOnly = sqlOf(pinPlans)

// briefLockWait makes a transaction's later statements fail instead of queueing for long behind a lock.
var briefLockWait = sqlOf("SET LOCAL lock_timeout = '100ms'")

// boundLockWait goes before DDL on the events table. While DDL waits for an idle transaction's lock,
// every writer and relay queues behind it. The limit is shorter than a relay's default lease, so the
// wait does not make a relay lose its claim to its work.
const boundLockWait = "SET LOCAL lock_timeout = '5s'"
