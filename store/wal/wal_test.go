package wal_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

func TestTheLogGivesTheSameMessagesAsTheTable(t *testing.T) {
	db, _ := newDatabase(t, "timezone=Asia/Seoul", "datestyle=German")
	const insert = `
		INSERT INTO outbox_events (id, created_at, topic, aggregate_type, aggregate_id, event_type, content_type, schema_version, headers,
		    traceparent, tracestate, payload, payload_binary, replay_of, replayed_at)
		SELECT md5(n::text)::uuid, '1999-12-31 23:59:59.000001Z', a, b, '주문', 'e', c, n, d::jsonb, e, e, f::json, g::bytea, 1000 + n, now() FROM (VALUES
		    (1, 't', 'order', NULL, '{"a": "김"}', 'x', '{"z" : 1.10}', NULL), (2, '', 'order', 'text/plain', 'null', NULL, NULL, '\x00ff'),
		    (3, NULL, NULL, '', NULL, '', NULL, '\x'), (4, NULL, '', NULL, '{}', NULL, 'null', NULL),
		    (5, 't', NULL, NULL, NULL, NULL, (SELECT json_agg(md5(i::text))::text FROM generate_series(1, 9000) i), NULL)) v(n, a, b, c, d, e, f, g)`
	db.Exec(insert)
	r, to := streaming(t, db)
	require.GreaterOrEqual(t, r.fromTable.Load(), int64(5))
	testenv.WaitFor(t, "all five to come from the log", func() bool {
		before := r.fromLog.Load()
		db.Exec(insert)
		db.WaitUntilDrained()
		return r.fromLog.Load() == before+5
	})
	messages := to.messages()
	byID := map[string]transports.Message{}
	for _, m := range messages[:5] {
		byID[m.Message.UUID] = m
	}
	for _, got := range messages[len(messages)-5:] {
		want := byID[got.Message.UUID]
		require.Equal(t, []string{want.Topic, want.Key}, []string{got.Topic, got.Key})
		require.Equal(t, want.Message.Metadata, got.Message.Metadata)
		require.Equal(t, want.Message.Payload, got.Message.Payload)
	}
}

type spyingConn struct {
	net.Conn
	reads *atomic.Int64
}

func (c spyingConn) Write(data []byte) (int, error) {
	c.reads.Add(int64(strings.Count(string(data), "FROM outbox_events")))
	return c.Conn.Write(data)
}

func TestAStreamingRelayDoesNotPollTheTable(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	var reads atomic.Int64
	spied := through(t, db, func(config *pgxpool.Config) {
		config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return spyingConn{conn, &reads}, err
		}
	})
	r := start(t, spied, &broker{}, wal.Config{}, forwarder.Config{PollInterval: 10 * time.Millisecond})
	r.waitForLog()
	require.Positive(t, reads.Load())
	testenv.WaitFor(t, "a hundred polls without a look at the table", func() bool {
		before := reads.Load()
		r.waitForScans(100)
		return reads.Load() == before
	})
}

func TestACommitWakesTheRelay(t *testing.T) {
	db, _ := newDatabase(t)
	var wakes atomic.Int64
	session, err := logOf(t, db.Store, wal.Config{}).Source().Join(t.Context(), driver.Member{
		Name: "by hand", Lease: time.Hour, BufferBytes: 1 << 20, Wake: func() { wakes.Add(1) }, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, session.Leave(t.Context())) }()
	testenv.WaitFor(t, "the session to stream", func() bool {
		share, err := session.Renew(t.Context())
		_, scanErr := session.Scan(t.Context(), driver.Scan{Shards: share.Owned, Except: true, Limits: driver.Limits{Events: 1, Bytes: 1}})
		require.NoError(t, errors.Join(err, scanErr))
		return db.Count("outbox_relays WHERE streaming") == 1
	})
	require.Zero(t, wakes.Load())
	db.Commit(event("t", "k", "wakes"))
	testenv.WaitFor(t, "a wake-up", func() bool { return wakes.Load() == 1 })
}

func TestTheSlotAdvancesWhileOnlyOtherTablesAreWritten(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	streaming(t, db)
	reader := slotReader(db)
	db.Exec("CREATE TABLE other AS SELECT repeat('x', 1000) FROM generate_series(1, 20000)")
	written := testenv.Value[string](db, "SELECT pg_current_wal_lsn()::text")
	testenv.WaitFor(t, "the slot to give that WAL up", func() bool {
		db.Exec("CHECKPOINT") // It would take 15 seconds for the server to log a place to restart from.
		return db.Count("pg_replication_slots WHERE restart_lsn >= $1::text::pg_lsn", written) == 1
	})
	require.Equal(t, reader, slotReader(db))
}

func TestABrokerThatBlocksPastTheSenderTimeoutCostsNoConnection(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t, "wal_sender_timeout=3s")
	r, to := streaming(t, db)
	reader := slotReader(db)
	to.gate.Lock()
	db.Fill("t", "k", 10, 30_000) // More than the buffer and the cache hold.
	testenv.WaitFor(t, "publishing to block", to.waiting.Load)
	db.WaitForCount(1, "pg_stat_replication WHERE reply_time > $1::timestamptz + interval '7 seconds'", time.Now())
	to.gate.Unlock()
	db.WaitUntilDrained()
	r.waitForLog()
	require.Len(t, to.labels(), 30_000)
	require.Equal(t, reader, slotReader(db))
	require.NotContains(t, r.Logged(), "not reading the WAL")
}

func TestInterleavedTransactionsSurviveARestartBetweenThem(t *testing.T) {
	db, _ := newDatabase(t)
	r, to := streaming(t, db)
	early := db.Open(event("t", "a", "early 1"))
	db.Commit(event("t", "b", "late"))
	require.NoError(t, db.Store.Enqueue(t.Context(), early, event("t", "a", "early 2")))
	db.WaitUntilDrained()
	r.stop()
	db.WaitForCount(0, "pg_replication_slots")

	r = start(t, db, to, wal.Config{}, forwarder.Config{})
	db.WaitForCount(1, "pg_locks WHERE NOT granted AND pid = (SELECT active_pid FROM pg_replication_slots)")
	require.NoError(t, early.Commit(t.Context()))
	r.waitForLog()
	db.WaitUntilDrained()
	require.Equal(t, []string{"late", "early 1", "early 2"}, to.labels())
}

func TestACommitThatWaitsForAStandbyIsNotSentUntilItIsVisible(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t, "synchronous_standby_names=absent", "synchronous_commit=local")
	r, to := streaming(t, db)
	tx, committed := db.Open(event("t", "a", "waits")), make(chan error)
	_, err := tx.Exec(t.Context(), "SET LOCAL synchronous_commit = on")
	require.NoError(t, err)
	go func() { committed <- tx.Commit(t.Context()) }()
	const waiter = "pg_stat_activity WHERE wait_event = 'SyncRep'"
	db.WaitForCount(1, waiter)
	r.waitForLog() // So the log has been read past that commit.
	r.waitForScans(5)
	require.Empty(t, to.labels())

	db.Exec("SELECT pg_cancel_backend(pid) FROM " + waiter)
	require.NoError(t, <-committed)
	db.WaitUntilDrained()
	require.Equal(t, []string{"waits"}, to.labels())
}

func TestWhatTheLogMissesIsNeitherOvertakenNorLeftBehind(t *testing.T) {
	db, _ := newDatabase(t)
	r, to := streaming(t, db)
	unlogged := func(label string) {
		db.Exec("ALTER PUBLICATION public_outbox_events SET (publish = 'update')")
		db.Commit(event("t", "k", label))
		db.Exec("ALTER PUBLICATION public_outbox_events SET (publish = 'insert')")
	}
	unlogged("alone")
	db.WaitUntilDrained()

	// An open writer keeps the numbers from settling.
	open := db.Open(event("t", "other", "never"))
	unlogged("older")
	db.Commit(event("t", "k", "newer"))
	db.WaitUntilDrained()
	unlogged("last")
	db.WaitUntilDrained()
	require.NoError(t, open.Rollback(t.Context()))
	require.Equal(t, []string{"alone", "older", "newer", "last"}, to.labels())
	r.waitForLog()
}

func TestTheTableHasTheLastWordOnADecodedEvent(t *testing.T) {
	db, _ := newDatabase(t)
	_, to := streaming(t, db)
	tx := db.Open(event("t", "k", "draft"), event("t", "k", "deleted"))
	_, err := tx.Exec(t.Context(), "UPDATE outbox_events SET event_type = 'final' WHERE event_type = 'draft'")
	require.NoError(t, errors.Join(err, tx.Commit(t.Context())))
	db.WaitUntilDrained()
	db.Exec("INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'gone', '{}'), ('k', 'kept', '{}'); DELETE FROM outbox_events WHERE event_type = 'gone'")
	db.WaitUntilDrained()
	require.Equal(t, []string{"final", "deleted", "kept"}, to.labels())
}

func TestASecondRelayStandsByAndTakesOver(t *testing.T) {
	db, _ := newDatabase(t)
	first, to := streaming(t, db)
	second := start(t, db, to, wal.Config{}, forwarder.Config{})
	testenv.WaitFor(t, "the second to stand by", func() bool { return second.status().Source == "standby" })
	first.waitForLog()
	status, err := db.Store.Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Slots, 1)
	require.True(t, status.Slots[0].Active && status.Slots[0].Temporary && status.Slots[0].LagBytes > 0, status.Slots)
	require.Len(t, first.status().Shards, 64)
	require.Zero(t, second.scans.Load())

	first.stop()
	second.waitForLog()
	require.Len(t, second.status().Shards, 64)
}

func TestAStopWhileTheSlotIsBeingCreatedLeavesNone(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	db.Open(event("t", "k", "open"))
	r := start(t, db, &broker{}, wal.Config{}, forwarder.Config{})
	db.WaitForCount(1, "pg_locks WHERE NOT granted AND pid = (SELECT active_pid FROM pg_replication_slots)")
	r.stop()
	db.WaitForCount(0, "pg_replication_slots")
}

func TestADeathWhileTheSlotIsBeingCreatedLeavesNone(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	db.Open(event("t", "k", "open"))
	line := new(proxy.Network).NewClient()
	r := start(t, through(t, db, func(config *pgxpool.Config) { config.ConnConfig.DialFunc = line.Dial }), &broker{}, wal.Config{}, forwarder.Config{})
	db.WaitForCount(1, "pg_locks WHERE NOT granted AND pid = (SELECT active_pid FROM pg_replication_slots)")
	line.Sever()
	db.WaitForCount(0, "pg_replication_slots")
	r.stop()
}

func TestAFreezeWhileTheSlotIsBeingCreatedLeavesNone(t *testing.T) {
	testenv.Slow(t)
	db, _ := newDatabase(t)
	open, line := db.Open(event("t", "k", "open")), new(proxy.Network).NewClient()
	start(t, through(t, db, func(config *pgxpool.Config) { config.ConnConfig.DialFunc = line.Dial }), &broker{}, wal.Config{}, forwarder.Config{})
	db.WaitForCount(1, "pg_locks WHERE NOT granted AND pid = (SELECT active_pid FROM pg_replication_slots)")
	line.Stall(true)
	defer line.Stall(false)
	require.NoError(t, open.Commit(t.Context()))
	db.WaitForCount(0, "pg_replication_slots")
}

func TestThePoolsHooksSuitTheStream(t *testing.T) {
	db, _ := newDatabase(t)
	role, url := db.Role(store.DutyRelay, store.DutyWriter)
	db.Exec("ALTER ROLE " + role + " REPLICATION")
	var password atomic.Pointer[string]
	password.Store(new(servers.Password))
	db.URL = url
	hooked := through(t, db, func(config *pgxpool.Config) {
		config.MaxConns = 1
		config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
			conn.Password = *password.Load()
			return nil
		}
		config.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Second}
		}
	})
	require.NoError(t, hooked.Store.CheckSchema(t.Context()))
	db.Exec("ALTER ROLE " + role + " PASSWORD 'rotated'")
	password.Store(new("rotated"))
	r, _ := streaming(t, hooked)
	db.WaitForCount(1, "pg_stat_replication WHERE reply_time > backend_start + interval '3 seconds'")
	require.NotContains(t, r.Logged(), "not reading the WAL")
}
