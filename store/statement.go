package store

import (
	"github.com/jackc/pgx/v5"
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

// collect is for each: it scans a row into the fields of a new element of a list.
func collect[T any](list *[]T, fields func(*T) []any) func(pgx.Row) error {
	return func(row pgx.Row) error {
		var element T
		err := row.Scan(fields(&element)...)
		*list = append(*list, element)
		return err
	}
}

const pinPlans = `
	SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	       set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
	       set_config('max_parallel_workers_per_gather', '0', true)`

// indexesOnly pins the plans of the relay's statements. A queue's statistics are
// wrong most of the time: it was empty when they were taken, and now it is not.
var indexesOnly = sqlOf(pinPlans)

// patientLocks bounds how long writers queue behind DDL that waits for one idle transaction. It is
// shorter than a lease.
const patientLocks = "SET LOCAL lock_timeout = '5s'"
