package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

//go:embed debezium.sql
var enableDebeziumSQL string

const disableDebeziumSQL = `DROP FUNCTION IF EXISTS public.outbox_debezium_heartbeat, ` +
	`public.outbox_require_publication, public.outbox_fill_wire CASCADE;
DROP TABLE IF EXISTS public.outbox_debezium_mark;
ALTER TABLE public.outbox_events DROP COLUMN IF EXISTS wire_content_type,
    DROP COLUMN IF EXISTS wire_sequence, DROP COLUMN IF EXISTS wire_body;
`

// debeziumEnabled is an SQL condition that holds while the outbox is set up for Debezium.
const debeziumEnabled = `EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ` + eventsOID + ` AND tgname = 'outbox_debezium')`

// DebeziumSQL returns the script that adds, or removes, what Debezium's connector needs.
func DebeziumSQL(tables Tables, enabled bool) string {
	if !enabled {
		return newNames(tables).apply(disableDebeziumSQL)
	}
	parts := strings.NewReplacer("{history}", historyColumns, "{enqueue due}", strings.TrimSpace(enqueueDueSQL(100_000, 256<<20)))
	return newNames(tables).apply(parts.Replace(enableDebeziumSQL))
}

// SetDebezium runs [DebeziumSQL] as one transaction.
func (d *Driver) SetDebezium(ctx context.Context, enabled bool) error {
	script := boundLockWait + ";\n" + DebeziumSQL(d.config.Tables, enabled)
	err := d.pool.Use(ctx, func(conn *pgx.Conn) error { return conn.PgConn().Exec(ctx, script).Close() })
	if sqlState(err) == pgerrcode.LockNotAvailable {
		return fmt.Errorf("outbox: a transaction keeps %s in use; `outbox doctor` names old ones: %w",
			d.names.of(eventsTable), err)
	}
	return err
}
