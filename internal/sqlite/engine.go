package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// engine is SQLite's [sqlstore.Engine], where its methods are described. This file has its SQL dialect.
type engine struct{ db *sql.DB }

func (engine) Dialect() driver.Dialect {
	return driver.Dialect{Name: "sqlite", CommitsAfterFailure: true, HasOneWriter: true}
}

var syntax = sqlstore.Syntax{
	InsertIgnore: "INSERT OR IGNORE",
	UseIndex: func(index string) string {
		if index == "" {
			return "NOT INDEXED" // The primary key is the table itself.
		}
		return "INDEXED BY " + index
	},
	Shard:        "0", // One relay has all the shards.
	FromHex:      "CAST(x'%s' AS TEXT)",
	AsBytes:      func(column string) string { return column },
	SkipLocked:   func(string) string { return "" },
	TextArgument: "?",
	NoName:       "NULL",
}

func (engine) Syntax() sqlstore.Syntax { return syntax }

// Clock uses this process's, which is SQLite's own, and which Go reads to the microsecond.
func (engine) Clock() sqlstore.Clock {
	now := time.Now()
	return func(offset time.Duration) string { return sqlstore.TimeLiteral(now.Add(offset)) }
}

func (engine) DeleteByNumber(table, column string, values []int64) string {
	return fmt.Sprintf("DELETE FROM %s WHERE %s IN (%s)", table, column, sqlstore.List(values, sqlstore.Number))
}

func (engine) DeleteByText(table, column string, values []string) string {
	return fmt.Sprintf("DELETE FROM %s WHERE %s IN (%s)", table, column, sqlstore.List(values, syntax.Text))
}

func (engine) InOrder(table, column string, values []int64) string {
	return fmt.Sprintf("(SELECT key AS place, value AS element FROM json_each('[%s]')) AS listed CROSS JOIN %s ON %s = element",
		sqlstore.List(values, sqlstore.Number), table, column)
}

// A transaction that writes has the whole database locked, so these three have nothing to add.

func (engine) LockKeys(context.Context, sqlstore.Conn, []string) error  { return nil }
func (engine) LockNames(context.Context, sqlstore.Conn, []string) error { return nil }
func (engine) LockDueEvents(context.Context, sqlstore.Conn) error       { return nil }

func (engine) Columns(ctx context.Context, c sqlstore.Conn, name string) ([]string, error) {
	return sqlstore.Column[string](ctx, c, "SELECT name FROM pragma_table_info('outbox_"+name+"')")
}

// failures goes by SQLite's messages, which all of its Go clients pass on. Their types of error differ.
var failures = []struct {
	message string
	kind    sqlstore.Failure
}{
	{"UNIQUE constraint failed", sqlstore.DuplicateKey},
	{"no such table", sqlstore.MissingTable},
	{"no such column", sqlstore.MissingColumn}, {"has no column named", sqlstore.MissingColumn},
	{"readonly database", sqlstore.ReadOnly},
	{"database is locked", sqlstore.Busy}, {"table is locked", sqlstore.Busy},
	{"constraint failed", sqlstore.Refused}, {"database or disk is full", sqlstore.Refused},
}

// Classify takes an error that it does not know for a lost connection, which is blamed on nobody.
func (engine) Classify(err error) sqlstore.Failure {
	for _, failure := range failures {
		if strings.Contains(err.Error(), failure.message) {
			return failure.kind
		}
	}
	return sqlstore.NoAnswer
}
