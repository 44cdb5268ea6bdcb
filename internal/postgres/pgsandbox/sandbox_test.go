package pgsandbox_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The conformance suite uses every method of a sandbox. These tests cover the answers that
// a sound relay never provokes, and which a scenario would therefore not miss.

func TestMain(m *testing.M) { testenv.Main(m) }

func create(t *testing.T, db *testenv.Database) sandbox.Sandbox {
	t.Helper()
	box, err := pgsandbox.Provider{Config: db.Pool.Config()}.NewSandbox("box")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Drop(context.WithoutCancel(t.Context()))) })
	require.NoError(t, box.Create(t.Context(), 1))
	return box
}

func TestItSeesWhatIsOwedWhatWasBlamedAndThatNothingCrashed(t *testing.T) {
	ctx, db := t.Context(), testenv.EmptyDatabase(t, testenv.Postgres(t))
	box := create(t, db)
	db.Exec(`INSERT INTO box.outbox_events (aggregate_id, event_type, payload) SELECT 'k', 'e', '{}' FROM generate_series(1, 5);
		WITH gone AS (DELETE FROM box.outbox_events WHERE sequence <= 3 RETURNING *)
		INSERT INTO box.outbox_history (sequence, id, created_at, topic, aggregate_id, event_type, schema_version, payload, attempts, discarded)
		SELECT sequence, id, created_at, topic, aggregate_id, event_type, schema_version, payload, sequence - 1, sequence = 3 FROM gone`)

	lowest, highest, err := box.SequenceRange(ctx)
	require.NoError(t, err)
	require.Equal(t, []int64{4, 5}, []int64{lowest, highest})
	blamed, err := box.CountPublishedAfterFailure(ctx)
	require.NoError(t, err)
	require.Equal(t, 1, blamed, "the first event used no attempt, and the third was discarded")
	require.NoError(t, box.WatchForCrash(ctx))
	crashed, err := box.HasCrashed(ctx)
	require.NoError(t, err)
	require.False(t, crashed)
}

func TestCommittedWaitsForAnOpenWriter(t *testing.T) {
	ctx, db := t.Context(), testenv.EmptyDatabase(t, testenv.Postgres(t))
	box := create(t, db)
	pool, err := box.NewPool(1, new(net.Dialer).DialContext)
	require.NoError(t, err)
	defer pool.Close()
	tx, err := pool.BeginPlainSQL(ctx)
	require.NoError(t, err)
	defer tx.Rollback(ctx)
	require.NoError(t, box.LockKeys(ctx, tx, 7, []int{0, 0}))

	answer := make(chan []int64, 1)
	go func() {
		committed, _ := box.Committed(ctx, []int64{7, 8})
		answer <- committed
	}()
	db.WaitForCount(1, "pg_locks WHERE relation = 'box.writes'::regclass AND NOT granted")
	require.NoError(t, tx.Commit(ctx))
	require.Equal(t, []int64{7}, <-answer)
}

func TestSlotsShowTheLogThatTheyHold(t *testing.T) {
	const written = 2 << 20
	ctx, db := t.Context(), testenv.EmptyDatabase(t, testenv.Own(t, servers.StartPostgres, "wal_level=logical"))
	replication := create(t, db).(sandbox.Replication)
	db.Exec("SELECT pg_create_logical_replication_slot('ours_' || 'box.outbox_events'::regclass::oid, 'pgoutput')")
	db.Exec("SELECT pg_create_logical_replication_slot('of_someone_else', 'pgoutput')")
	require.NoError(t, replication.WithOpenWriter(ctx, written, func() error { return nil }))
	slots, err := replication.Slots(ctx)
	require.NoError(t, err)
	require.Len(t, slots, 1)
	require.False(t, slots[0].Waiting)
	require.Greater(t, slots[0].LagBytes, int64(written))
}
