package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// oldTable is another outbox's table, from which rows are imported.
type oldTable struct {
	// name is quoted for SQL. schema and bareName are not.
	name, schema, bareName string
	// types holds each column's type.
	types map[string]string
	// serials are the columns that a sequence fills.
	serials []string
	// hasOurName is true if the table is named as this outbox's events table, and isOurs if it also is that table.
	hasOurName, isOurs bool
}

// describeSQL gives a row for each column of the table $1. $2 is the name of this outbox's events table.
const describeSQL = `
	SELECT c.oid::regclass::text, n.nspname::text, c.relname::text, coalesce(c.oid = to_regclass($2::text), false),
	       a.attname::text, format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL),
	       a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false)
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
	JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
	WHERE c.oid = to_regclass($1::text) AND c.relkind IN ('r', 'p')`

// describe reads a table's columns from the catalog. It refuses a table whose rows a row-level
// security policy could hide, since those would be left behind unnoticed.
func (r *importRun) describe(ctx context.Context, table string) (oldTable, error) {
	old := oldTable{types: map[string]string{}}
	err := r.db.send(ctx, r.conn, sqlOf(describeSQL, table, r.db.names.of(eventsTable)).each(func(row pgx.Row) error {
		var column, columnType string
		var isSerial bool
		err := row.Scan(&old.name, &old.schema, &old.bareName, &old.hasOurName, &column, &columnType, &isSerial)
		old.types[column] = columnType
		if isSerial {
			old.serials = append(old.serials, column)
		}
		return err
	}))
	if err != nil || old.name == "" {
		return old, errors.Join(fmt.Errorf("outbox: cannot find the table %#q; write it as in SQL, such as legacy.outbox, "+
			`with double quotes to keep capitals (in a shell, '"Outbox"')`, table), err)
	}
	var isSecured bool
	if err := r.db.send(ctx, r.conn, sqlOf("SELECT row_security_active($1::text)", old.name).into(&isSecured)); err != nil {
		return old, err
	} else if isSecured {
		return old, fmt.Errorf("%w; import as a role with BYPASSRLS, or switch row-level security off on %s",
			errRowSecurity, old.name)
	}
	old.isOurs = old.hasOurName && old.types["replayed_at"] != "" && old.types["replay_of"] != ""
	return old, nil
}
