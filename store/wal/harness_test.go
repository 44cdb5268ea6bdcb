package wal_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example", "wal_level=logical")) }

var event = testenv.Event

// newDatabase has a server of its own, since any open transaction on one delays a slot.
func newDatabase(t *testing.T, settings ...string) (*testenv.Database, *servers.Postgres) {
	t.Helper()
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres, append([]string{"wal_level=logical"}, settings...)...)
	db := testenv.DatabaseOn(t, server)
	db.Exec("ALTER TABLE outbox_events DISABLE TRIGGER outbox_notify")
	return db, server
}

// through returns the database with a store on another pool.
func through(t *testing.T, db *testenv.Database, change func(*pgxpool.Config)) *testenv.Database {
	t.Helper()
	config, err := pgxpool.ParseConfig(db.URL)
	require.NoError(t, err)
	change(config)
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	other := *db
	other.Store, err = store.New(pool, store.Config{})
	require.NoError(t, err)
	return &other
}

// broker keeps what it is sent, and waits while its gate is locked.
type broker struct {
	gate    sync.RWMutex
	waiting atomic.Bool
	mu      sync.Mutex
	stored  []transports.Message
}

func (*broker) Traits() transports.Traits { return transports.Traits{KeepsOrder: true} }

func (*broker) Ping(context.Context) error { return nil }

func (b *broker) PublishBatch(_ context.Context, messages []transports.Message) []error {
	b.waiting.Store(true)
	b.gate.RLock()
	defer b.gate.RUnlock()
	b.waiting.Store(false)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored = append(b.stored, messages...)
	return make([]error, len(messages))
}

func (b *broker) messages() []transports.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.stored)
}

func (b *broker) labels() (labels []string) {
	for _, m := range b.messages() {
		if label := m.Message.Metadata[outbox.HeaderEventType]; label != "probe" {
			labels = append(labels, label)
		}
	}
	return labels
}

// relay is a running forwarder, which counts where its events came from.
type relay struct {
	t  *testing.T
	db *testenv.Database
	testenv.Log
	name  string
	inner driver.Source
	stop  func()

	scans, fromLog, fromTable atomic.Int64
}

type countingSource struct {
	driver.Source
	relay *relay
}

type countingSession struct {
	driver.Session
	relay *relay
}

func (r *relay) Source() source.Source { return countingSource{r.inner, r} }

func (c countingSource) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	session, err := c.Source.Join(ctx, member)
	return countingSession{session, c.relay}, err
}

func (c countingSession) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	page, err := c.Session.Scan(ctx, scan)
	map[bool]*atomic.Int64{true: &c.relay.fromLog, false: &c.relay.fromTable}[page.FromLog].Add(int64(len(page.Records)))
	c.relay.scans.Add(1)
	return page, err
}

func start(t *testing.T, db *testenv.Database, to transports.Transport, config wal.Config, settings forwarder.Config) *relay {
	t.Helper()
	log, err := wal.New(db.Store, config)
	require.NoError(t, err)
	r := &relay{t: t, db: db, name: testenv.Name(), inner: log.Source()}
	settings.Name, settings.Logger, settings.PollOnly = r.name, slog.New(slog.NewTextHandler(r, nil)), true
	settings.LeaseDuration, settings.PublishTimeout = 2*time.Second, time.Hour
	f, err := forwarder.New(r, to, settings)
	require.NoError(t, err)
	r.stop = testenv.Background(t, f.Run)
	t.Cleanup(func() {
		if r.stop(); t.Failed() {
			t.Log(r.Logged())
		}
	})
	return r
}

// streaming returns a relay that is taking events from the log.
func streaming(t *testing.T, db *testenv.Database) (*relay, *broker) {
	t.Helper()
	to := &broker{}
	r := start(t, db, to, wal.Config{}, forwarder.Config{})
	r.waitForLog()
	return r, to
}

func (r *relay) status() store.RelayStatus {
	status, err := r.db.Store.Status(r.t.Context())
	require.NoError(r.t, err)
	for _, relay := range status.Relays {
		if relay.Name == r.name {
			return relay
		}
	}
	return store.RelayStatus{}
}

func (r *relay) waitForLog() {
	r.t.Helper()
	testenv.WaitFor(r.t, "the relay to stream", func() bool { return r.status().Source == "wal" })
	before := r.fromLog.Load()
	testenv.WaitFor(r.t, "an event to come from the log", func() bool {
		r.db.Commit(event("probe", "probe", "probe"))
		r.db.WaitForCount(0, "outbox_events WHERE topic = 'probe'")
		return r.fromLog.Load() > before
	})
}

func (r *relay) waitForScans(count int64) {
	r.t.Helper()
	before := r.scans.Load()
	testenv.WaitFor(r.t, "the relay to look again", func() bool { return r.scans.Load() >= before+count })
}

func slotReader(db *testenv.Database) int {
	return testenv.Value[int](db, "SELECT active_pid FROM pg_replication_slots")
}
