package bench

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// BenchmarkTenants has one relay serve 500 schemas. It measures a minute in which all are idle, and then times one event
// for each of 100 sleeping tenants, ten a second. Last, it times the same while another tenant drains a backlog.
func BenchmarkTenants(b *testing.B) {
	const count, woken = 500, 100
	s, c := newStage(b, redisInMemory), ours
	c.job.Flags = []string{"--schemas", "tenant_*"}
	s.try(b, c, standard, func(t *trial) {
		tenants := t.createTenants(count)
		t.startRelay()
		t.startConsumer()
		t.db.WaitForCount(1, "tenant_500.outbox_watchers")
		// A key belongs to one tenant, since sequences rise only within each.
		wake := func(first int) float64 {
			return slices.Max(t.delaysDuring(func() {
				for key := first; key < first+woken; key++ {
					time.Sleep(100 * time.Millisecond)
					t.commitTo(tenants[key%count], t.ledger.next(key))
				}
			}, anyKey))
		}
		var alone []float64
		for round := range *rounds {
			time.Sleep(5 * time.Second) // The last round's tenants fall asleep.
			relay, database := t.relayCPU(), t.databaseCPU()
			time.Sleep(time.Minute)
			t.record("idle-database-%-of-a-core", 100*(t.databaseCPU()-database).Minutes())
			t.record("idle-relay-%-of-a-core", 100*(t.relayCPU()-relay).Minutes())
			t.record("connections", float64(t.db.Count("pg_stat_activity WHERE application_name = 'outbox'")))
			alone = append(alone, t.record("slowest-first-event-ms", wake(round*woken)))
		}
		// These rounds come last, since vacuuming a backlog's rows would fall into an idle minute.
		for round := range *rounds {
			busy := t.beside(standard)
			backlog := busy.ledger.nextOfAnyKeys(500_000)
			require.NoError(t.tb, t.relays[0].process.Signal(syscall.SIGSTOP))
			for some := range slices.Chunk(backlog, 5000) {
				busy.commitTo(tenants[count-1], some...)
			}
			require.NoError(t.tb, t.relays[0].process.Signal(syscall.SIGCONT))
			t.record("beside-a-backlog/alone", t.record("slowest-beside-a-backlog-ms", wake(round*woken))/alone[round])
			busy.judge()
		}
		t.record("resident-MB", float64(t.stopRelays().PeakResidentBytes)/1e6)
	})
}

// createTenants returns the migrated outboxes of the schemas tenant_001, tenant_002 and so on.
func (t *trial) createTenants(count int) []*store.Store {
	ctx := t.tb.Context()
	for _, create := range testenv.Column[string](t.db,
		"SELECT 'CREATE SCHEMA tenant_' || to_char(n, 'FM000') FROM generate_series(1, $1::integer) n", count) {
		t.db.Exec(create)
	}
	tenants, err := t.db.Store.Tenants("tenant_*")
	require.NoError(t.tb, err)
	stores, err := tenants.Stores(ctx)
	require.NoError(t.tb, err)
	for _, tenant := range stores {
		require.NoError(t.tb, tenant.Migrate(ctx))
	}
	t.db.Exec("VACUUM ANALYZE") // Or autovacuum would work through the catalog during the idle minute.
	return stores
}

func (t *trial) commitTo(tenant *store.Store, events ...outbox.Event) {
	ctx := t.tb.Context()
	require.NoError(t.tb, pgx.BeginFunc(ctx, t.db.Pool, func(tx pgx.Tx) error {
		defer t.ledger.committing(events)
		return tenant.Enqueue(ctx, tx, events...)
	}))
}
