package mysql

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// engine is the [sqlstore.Engine] of MySQL and MariaDB, where its methods are described. This file has its SQL dialect.
type engine struct{ config driver.Config }

var syntax = sqlstore.Syntax{
	InsertIgnore: "INSERT IGNORE",
	ForUpdate:    "FOR UPDATE",
	// MySQL must be told which table of a join to lock. MariaDB has no OF, and passes over a comment that names MySQL 8.
	SkipLocked: func(table string) string { return "FOR UPDATE /*!80000 OF " + table + " */ SKIP LOCKED" },
	// An index's name belongs to its table, so it has no prefix.
	UseIndex: func(index string) string {
		return "FORCE INDEX (" + cmp.Or(strings.TrimPrefix(index, "outbox_"), "PRIMARY") + ")"
	},
	Shard:        "(CRC32(aggregate_id) & 63)",
	FromHex:      "x'%s'",
	AsBytes:      func(column string) string { return "CAST(" + column + " AS BINARY)" },
	TextArgument: "CONVERT(CAST(? AS BINARY) USING utf8mb4)",
	NoName:       "DEFAULT",
	SizeCure:     packetCure,
}

func (engine) Syntax() sqlstore.Syntax { return syntax }

// Clock relies on the server, which gives the same time throughout a statement.
func (engine) Clock() sqlstore.Clock {
	return func(offset time.Duration) string {
		if offset == 0 {
			return "UTC_TIMESTAMP(6)"
		}
		return fmt.Sprintf("(UTC_TIMESTAMP(6) + INTERVAL %d MICROSECOND)", offset.Microseconds())
	}
}

// join returns a FROM clause that looks up one row after another, for the elements of a JSON list. With IN instead, the server
// scans a table that it takes to be small, whatever hint it is given, and so waits for every writer that is open.
func join(list, elementType, table, match string) string {
	return fmt.Sprintf(`JSON_TABLE('[%s]', '$[*]' COLUMNS (place FOR ORDINALITY, element %s PATH '$')) AS listed
		STRAIGHT_JOIN %s ON %s`, list, elementType, table, match)
}

// secondaryIndexes names the index of each column by which rows are looked up, other than those of a primary key.
var secondaryIndexes = map[string]string{"outbox_scheduled.number": "scheduled_number", "outbox_parked.id": "parked_id"}

func byIndexOf(table, column string) string {
	return table + " " + syntax.UseIndex(secondaryIndexes[table+"."+column])
}

func (engine) InOrder(table, column string, values []int64) string {
	return join(sqlstore.List(values, sqlstore.Number), "BIGINT", byIndexOf(table, column), column+" = listed.element")
}

func (e engine) DeleteByNumber(table, column string, values []int64) string {
	return "DELETE " + table + " FROM " + e.InOrder(table, column, values) + " WHERE TRUE"
}

func (engine) DeleteByText(table, column string, values []string) string {
	list := sqlstore.List(values, func(value string) string { return `"` + hex.EncodeToString([]byte(value)) + `"` })
	from := join(list, "VARCHAR(2048) CHARACTER SET ascii", byIndexOf(table, column), column+" = UNHEX(listed.element)")
	return "DELETE " + table + " FROM " + from + " WHERE TRUE"
}

// schema returns SQL for the name of the database that has the tables.
func (e engine) schema() string {
	if e.config.Schema == "" {
		return "DATABASE()"
	}
	return "CONVERT(" + syntax.Text(e.config.Schema) + " USING utf8mb4)"
}

// isTable returns the condition for one of the outbox's tables in information_schema. It needs [sqlstore.Conn.Verbatim].
func (e engine) isTable(name string) string {
	return fmt.Sprintf("table_schema = %s AND table_name = '%s%s'", e.schema(), e.config.TablePrefix, name)
}

func (e engine) Columns(ctx context.Context, c sqlstore.Conn, name string) ([]string, error) {
	return sqlstore.Column[string](ctx, c.Verbatim(), "SELECT column_name FROM information_schema.columns WHERE "+e.isTable(name))
}
