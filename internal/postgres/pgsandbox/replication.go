package pgsandbox

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/internal/driver/sandbox"
)

// fromOwnSlots selects the replication slots of the relays that read this sandbox, a scratch outbox for one test run.
// The name of such a slot ends in the oid of the sandbox's events table.
const fromOwnSlots = `
	FROM pg_replication_slots
	WHERE database = current_database() AND slot_name LIKE '%\_' || 'sandbox.outbox_events'::regclass::oid`

// Slots implements [sandbox.Replication]. It reports whether each slot is waiting for a lock, and how much WAL it retains.
func (s *Sandbox) Slots(ctx context.Context) ([]sandbox.Slot, error) {
	return queryRows[sandbox.Slot](ctx, s, `
		SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pid = active_pid),
		       coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint`+fromOwnSlots)
}

// KillSlots implements [sandbox.Replication]. It ends the connections that use the slots, and returns how many it ended.
func (s *Sandbox) KillSlots(ctx context.Context) (int, error) {
	return queryValue[int](ctx, s, "SELECT count(pg_terminate_backend(active_pid))"+fromOwnSlots)
}

// WithOpenWriter implements [sandbox.Replication]. It calls during while a transaction is open that has written about
// walBytes of WAL.
func (s *Sandbox) WithOpenWriter(ctx context.Context, walBytes int, during func() error) error {
	// PostgreSQL counts a transaction as a writer once it has an id, which this call assigns.
	sql := "SELECT pg_current_xact_id()"
	if walBytes > 0 {
		const rowBytes = 1000 // PostgreSQL would compress a value of over about 2,000 bytes.
		sql += fmt.Sprintf(`;
			CREATE TABLE sandbox.ballast AS SELECT repeat('x', %d) FROM generate_series(1, %d);
			DROP TABLE sandbox.ballast`, rowBytes, (walBytes+rowBytes-1)/rowBytes)
	}
	return s.withOpenTransaction(ctx, sql, during)
}
