package integration

import (
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// slotReader stands in for the connector, so that the test says when Kafka has acknowledged.
type slotReader struct {
	*testing.T
	db   *testenv.Database
	conn *pgconn.PgConn
}

func readSlot(t *testing.T, db *testenv.Database) slotReader {
	t.Helper()
	db.WaitForCount(0, "pg_replication_slots WHERE active")
	conn, err := pgconn.Connect(t.Context(), db.URL+"&replication=database")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	require.NoError(t, pglogrepl.StartReplication(t.Context(), conn, "connector", 0, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names 'public_outbox_events'"},
	}))
	return slotReader{t, db, conn}
}

func (r slotReader) confirmAll() {
	end := testenv.Value[string](r.db, "SELECT pg_current_wal_lsn()::text")
	position, err := pglogrepl.ParseLSN(end)
	require.NoError(r, err)
	require.NoError(r, pglogrepl.SendStandbyStatusUpdate(r.Context(), r.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: position}))
	r.db.WaitForCount(1, "pg_replication_slots WHERE confirmed_flush_lsn >= $1::text::pg_lsn", end)
}

func TestDebeziumsHeartbeatMovesOnlyWhatItsSlotHasPassed(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.DatabaseOn(t, testenv.Own(t, servers.StartPostgres, "wal_level=logical"))
	db.Fill("t", "k", 1, 1)
	db.Exec("UPDATE outbox_events SET dead_at = now()")
	require.ErrorContains(t, db.Store.SetDebezium(ctx, true), "retry or discard")
	db.Exec("UPDATE outbox_events SET dead_at = NULL")
	for range 2 {
		require.NoError(t, db.Store.SetDebezium(ctx, true))
	}
	require.Equal(t, 1, db.Count(`outbox_events WHERE topic = 't' AND wire_body = convert_to(payload::text, 'UTF8')`))
	db.Exec("SELECT pg_create_logical_replication_slot('connector', 'pgoutput')")
	_, url := db.Role(store.DutyDebezium)
	connector := testenv.Pool(t, url)
	beat := func() error {
		_, err := connector.Exec(ctx, "SELECT outbox_debezium_heartbeat('connector', 'public_outbox_events', '1 hour')")
		return err
	}
	requireMoved := func(want int, why string) {
		t.Helper()
		require.NoError(t, beat())
		require.Equal(t, want, db.Count("outbox_history"), why)
	}

	requireMoved(0, "nobody reads the slot")
	reader := readSlot(t, db)
	open := db.Open(testenv.Event("t", "late", "commits after the mark"))
	requireMoved(0, "this only marks")
	requireMoved(0, "the slot has not moved")
	reader.confirmAll()
	require.NoError(t, open.Commit(ctx))
	requireMoved(1, "the slot has passed the first")

	require.NoError(t, reader.conn.Close(ctx))
	reader = readSlot(t, db)
	reader.confirmAll()
	requireMoved(1, "another reader may have another slot")
	reader.confirmAll()
	requireMoved(2, "its own mark counts")
	db.Exec("UPDATE outbox_history SET finished_at = now() - interval '61 minutes' WHERE sequence = 1")
	requireMoved(1, "the old one is pruned")

	db.Exec(`INSERT INTO outbox_scheduled (deliver_at, aggregate_id, event_type, payload)
	         VALUES (now(), 'k', 'due', '1'), (now() + interval '1 hour', 'k', 'later', '2')`)
	reader.confirmAll()
	requireMoved(1, "this enqueues the due event")
	require.Equal(t, []string{"due 1"}, testenv.Column[string](db, "SELECT event_type || ' ' || encode(wire_body, 'escape') FROM outbox_events"))
	require.Zero(t, db.Count("outbox_debezium_mark WHERE sequences <> '{}'"), "the slot may pass that mark before the event's commit")

	db.Exec("ALTER PUBLICATION public_outbox_events DROP TABLE outbox_events")
	require.ErrorContains(t, beat(), "does not have all of the table's inserts")
	require.NoError(t, db.Store.SetDebezium(ctx, false))
	db.Fill("t", "k", 1, 1)
	require.Zero(t, db.Count("pg_attribute WHERE attname LIKE 'wire\\_%'"))
}
