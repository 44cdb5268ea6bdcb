package forwarder_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// These tests count the work that PostgreSQL says it did, which unlike time is the same on every machine.

// work is what one statement read of the events table.
type work struct{ rows, pages float64 }

type planNode struct {
	Relation string  `json:"Relation Name"`
	Type     string  `json:"Node Type"`
	Rows     float64 `json:"Actual Rows"`
	Filtered float64 `json:"Rows Removed by Filter"`
	Loops    float64 `json:"Actual Loops"`
	Hit      float64 `json:"Shared Hit Blocks"`
	Read     float64 `json:"Shared Read Blocks"`
	Plans    []planNode
}

func (w *work) add(node planNode) {
	if node.Relation == "outbox_events" && strings.HasSuffix(node.Type, "Scan") {
		w.rows, w.pages = w.rows+(node.Rows+node.Filtered)*node.Loops, w.pages+node.Hit+node.Read
	}
	for _, child := range node.Plans {
		w.add(child)
	}
}

// meter is a pool whose statements report their plans.
type meter struct {
	pool *pgxpool.Pool
	mu   sync.Mutex
	most work
}

// take returns the most work of any statement since the last call.
func (m *meter) take() (most work) {
	m.mu.Lock()
	defer m.mu.Unlock()
	most, m.most = m.most, work{}
	return most
}

// metered returns a database that is never vacuumed, with a metered relay on it.
func metered(t *testing.T) (*testenv.Database, *meter) {
	t.Helper()
	t.Parallel()
	db, m := testenv.NewDatabase(t), &meter{}
	db.Exec("ALTER TABLE outbox_events SET (autovacuum_enabled = false)")
	db.Exec("VACUUM ANALYZE outbox_events")
	config := db.Pool.Config()
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `LOAD 'auto_explain'; SET auto_explain.log_level = notice; SET auto_explain.log_format = json;
			SET auto_explain.log_analyze = on; SET auto_explain.log_buffers = on; SET auto_explain.log_timing = off; SET auto_explain.log_min_duration = 0`)
		return err
	}
	config.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		var explained struct{ Plan planNode }
		_, plan, _ := strings.Cut(notice.Message, "plan:")
		if err := json.Unmarshal([]byte(plan), &explained); err != nil {
			t.Error(err)
		}
		var w work
		w.add(explained.Plan)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.most = work{max(m.most.rows, w.rows), max(m.most.pages, w.pages)}
	}
	var err error
	m.pool, err = pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(m.pool.Close)
	events, err := store.New(m.pool, store.Config{})
	require.NoError(t, err)
	start(t, events, &scriptedBroker{}, forwarder.Config{})
	return db, m
}

func passOne(db *testenv.Database) {
	db.Commit(event("t", "k", "e"))
	db.WaitUntilDrained()
}

func TestAnOldSnapshotAddsNothingToAPoll(t *testing.T) {
	testenv.Slow(t)
	db, m := metered(t)
	_, err := db.Begin().Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM outbox_events")
	require.NoError(t, err)
	db.Fill("t", "k", 10_000, 20_000)
	db.WaitUntilDrained()
	const fewPages = 20
	testenv.WaitFor(t, "a poll to read few pages", func() bool {
		m.take()
		passOne(db)
		most := m.take()
		return most.rows > 0 && most.pages < fewPages
	})

	_, err = m.pool.Exec(t.Context(), "SELECT FROM outbox_events ORDER BY sequence LIMIT 1")
	require.NoError(t, err)
	require.Greater(t, m.take().pages, 10.0*fewPages, "a poll from the head steps over every dead row")
}

func TestABatchCostsTheSameWhateverTheBacklogAndTheStatistics(t *testing.T) {
	testenv.Slow(t)
	db, m := metered(t)
	for range 10 {
		passOne(db) // Every plan is now made for an empty table.
	}
	db.Fill("t", "k", 10_000, 30_000)
	db.WaitUntilDrained()
	// A scan may step over the 8,000 events that the relay has in hand.
	require.InDelta(t, 5000, m.take().rows, 4000, "the most rows that one statement read")
}
