package store

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

//go:embed debezium.sql
var debeziumSQL string

const (
	debeziumEnabled = `EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ` + eventsOID + ` AND tgname = 'outbox_debezium')`

	disableDebeziumSQL = `DROP FUNCTION IF EXISTS public.outbox_debezium_heartbeat, public.outbox_require_publication, public.outbox_fill_wire CASCADE;
DROP TABLE IF EXISTS public.outbox_debezium_mark;
ALTER TABLE public.outbox_events DROP COLUMN IF EXISTS wire_content_type,
    DROP COLUMN IF EXISTS wire_sequence, DROP COLUMN IF EXISTS wire_body;
`
)

// DebeziumSQL returns what [Store.SetDebezium] runs, for a migration tool. Run it in a
// transaction of its own.
func DebeziumSQL(config Config, enabled bool) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	if !enabled {
		return newNames(config).apply(disableDebeziumSQL), nil
	}
	return newNames(config).apply(strings.ReplaceAll(debeziumSQL, "{history}", historyColumns)), nil
}

// SetDebezium adds or removes what Debezium's connector needs: columns that hold each event
// as it goes on the wire, and the function by which its heartbeat moves sent events to history.
// It needs the tables' owner, locks writers out while it rewrites the pending events, and is
// safe to repeat. Writers and relays work either way.
func (s *Store) SetDebezium(ctx context.Context, enabled bool) error {
	script, err := DebeziumSQL(s.config, enabled)
	if err == nil {
		err = s.CheckSchema(ctx)
	}
	var dead int64
	if err == nil && enabled {
		dead, err = s.CountDead(ctx, Filter{})
	}
	if err != nil {
		return err
	}
	if dead > 0 {
		return errors.New("outbox: Debezium would send the dead letters, and stop at one that Kafka refuses; retry or discard them first")
	}
	err = s.withConn(ctx, func(conn *pgx.Conn) error { return conn.PgConn().Exec(ctx, patientLocks+";\n"+script).Close() })
	if sqlState(err) == pgerrcode.LockNotAvailable {
		return fmt.Errorf("outbox: a transaction keeps %s in use; `outbox doctor` names old ones: %w", s.eventsTable(), err)
	}
	return err
}
