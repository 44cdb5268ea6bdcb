package store_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// listening returns a count of the wake-ups of a listener that answers each with mute. The first wake-up has come.
func listening(t *testing.T, db *testenv.Database, mute time.Duration) *atomic.Int32 {
	t.Helper()
	wakes, done := new(atomic.Int32), make(chan error)
	go func() {
		done <- db.Store.Source().Listen(t.Context(), driver.Listener{Scheduled: func() {}, Committed: func() time.Duration { wakes.Add(1); return mute }})
	}()
	t.Cleanup(func() { require.ErrorIs(t, <-done, context.Canceled) })
	testenv.WaitFor(t, "listening", func() bool { return wakes.Load() == 1 })
	return wakes
}

// committing returns a writer's transaction that has run its deferred trigger, as it does at the start of COMMIT.
func committing(t *testing.T, db *testenv.Database) pgx.Tx {
	t.Helper()
	tx := db.Open(testenv.Event("t", "k", "e"))
	_, err := tx.Exec(t.Context(), "SET CONSTRAINTS ALL IMMEDIATE")
	require.NoError(t, err)
	return tx
}

func TestAScanCountsOnNotificationsOnlyWhileNobodyIsCommitting(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	db.Open(testenv.Event("t", "open", "e"))
	require.True(t, scanAll(t, session).WillNotify, "an open writer has yet to run its trigger")

	notifying, silent := committing(t, db), committing(t, db)
	require.NoError(t, notifying.Commit(t.Context()))
	require.False(t, scanAll(t, session).WillNotify)
	require.NoError(t, silent.Commit(t.Context()))
	require.True(t, scanAll(t, session).WillNotify)
	require.Zero(t, db.Count(`pg_locks WHERE locktype = 'advisory'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`))
}

func TestAWriterThatMeetsAScansLockNotifiesRegardless(t *testing.T) {
	db := testenv.NewDatabase(t)
	wakes := listening(t, db, 0)
	_, err := db.Begin().Exec(t.Context(), `SELECT pg_advisory_xact_lock(key, 'outbox_events'::regclass::integer)
		FROM unnest(ARRAY[1868724344, 1868724347]) AS key`) // They stand for a writer that notifies, and for a scan.
	require.NoError(t, err)
	db.Commit(testenv.Event("t", "k", "e"))
	testenv.WaitFor(t, "a notification", func() bool { return wakes.Load() == 2 })
}

func TestAMutedListenerStopsListening(t *testing.T) {
	db := testenv.NewDatabase(t)
	listening(t, db, time.Hour)
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND query = 'UNLISTEN *' AND state = 'idle'")
}

func TestListenKeepsOffAPoolersBackends(t *testing.T) {
	db := testenv.NewDatabase(t)
	pooled := newStore(t, testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name), store.Config{})
	err := pooled.Source().Listen(t.Context(), driver.Listener{Scheduled: func() {}, Committed: func() time.Duration { t.Error("woken"); return 0 }})
	require.ErrorIs(t, err, driver.ErrCannotListen)
	require.Zero(t, db.Count("pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN outbox_events'"))
}
