package forwarder_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// estate is a database with a schema for each tenant.
type estate struct {
	*testenv.Database
	t      *testing.T
	broker *scriptedBroker
	relay
	forwarder *forwarder.TenantForwarder
}

func newEstate(t *testing.T, schemas ...string) *estate {
	t.Helper()
	t.Parallel()
	e := &estate{Database: testenv.EmptyDatabase(t, testenv.Postgres(t)), t: t, broker: &scriptedBroker{}}
	for _, schema := range schemas {
		e.add(schema)
	}
	return e
}

func (e *estate) store(schema string) *store.Store {
	events, err := store.New(e.Pool, store.Config{Schema: schema})
	require.NoError(e.t, err)
	return events
}

func (e *estate) add(schema string) { require.NoError(e.t, e.store(schema).Migrate(e.t.Context())) }

func (e *estate) commit(schema string, events ...outbox.Event) {
	tx := e.Begin()
	require.NoError(e.t, e.store(schema).Enqueue(e.t.Context(), tx, events...))
	require.NoError(e.t, tx.Commit(e.t.Context()))
}

// tenants are on a pool of two connections.
func (e *estate) tenants() *store.Tenants {
	config := e.Pool.Config()
	config.MaxConns = 2
	events, err := store.New(testenv.PoolWith(e.t, config), store.Config{})
	require.NoError(e.t, err)
	tenants, err := events.Tenants("t_*")
	require.NoError(e.t, err)
	return tenants
}

func (e *estate) start(tenants forwarder.Tenants, config forwarder.Config) {
	config.Logger = slog.New(slog.NewTextHandler(e, nil))
	var err error
	e.forwarder, err = forwarder.NewForTenants(tenants, e.broker, config)
	require.NoError(e.t, err)
	require.ErrorContains(e.t, e.forwarder.Ready(e.t.Context()), "not running")
	e.stop = testenv.Background(e.t, e.forwarder.Run)
	e.t.Cleanup(func() {
		if e.stop(); e.t.Failed() {
			e.t.Log(e.Logged())
		}
	})
	testenv.WaitFor(e.t, "a sweep", func() bool { return e.forwarder.Ready(e.t.Context()) == nil })
}

func (e *estate) waitForLog(text string) {
	testenv.WaitFor(e.t, "the log to say "+text, func() bool { return strings.Contains(e.Logged(), text) })
}

func TestATenantsMessagesNameItAndItSleepsBetweenThem(t *testing.T) {
	const odd = `t_"Odd' outbox_.`
	e := newEstate(t, "t_a", odd, "tx")
	forged := event("order", "k", "odd")
	forged.Headers = map[string]string{outbox.HeaderTenant: "t_a"}
	e.commit("tx", event("order", "k", "not a tenant's"))
	e.commit(odd, forged)
	e.start(e.tenants(), forwarder.Config{Name: "only", TopicPrefix: "{tenant}."})
	e.broker.waitFor(t, "odd")
	for _, label := range []string{"first", "after a sleep"} {
		e.commit("t_a", event("order", "k", label))
		e.broker.waitFor(t, label)
		e.WaitForCount(0, "(SELECT FROM t_a.outbox_relays UNION ALL SELECT FROM t_a.outbox_events) AS awake")
	}
	var sent []string
	for _, m := range e.broker.messages() {
		sent = append(sent, m.Topic+" "+m.Message.Metadata[outbox.HeaderTenant])
	}
	require.Equal(t, []string{odd + ".order " + odd, "t_a.order t_a", "t_a.order t_a"}, sent)

	status, err := e.store("t_a").Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Relays, 1)
	require.Equal(t, []any{"only", "idle", 0}, []any{status.Relays[0].Name, status.Relays[0].Source, status.UnownedShards})
	e.stop()
	status, err = e.store("t_a").Status(t.Context())
	require.NoError(t, err)
	require.Empty(t, status.Relays)
}

// blindTenants finds no work by looking, so only a notification can wake a tenant.
type blindTenants struct {
	driver.Tenants
	isListening atomic.Bool
}

func (b *blindTenants) Sources() driver.Tenants { return b }

func (*blindTenants) WithWork(context.Context, []string) ([]string, error) { return nil, nil }

func (b *blindTenants) Listen(ctx context.Context, notified func(string)) error {
	return b.Tenants.Listen(ctx, func(id string) {
		notified(id)
		b.isListening.Store(true)
	})
}

func TestANotificationWakesItsTenantAlone(t *testing.T) {
	e := newEstate(t, "t_a", "t_b", "t_c")
	e.commit("t_c", event("t", "k", "before listening"))
	blind := &blindTenants{Tenants: e.tenants().Sources()}
	e.start(blind, forwarder.Config{})
	testenv.WaitFor(t, "listening", blind.isListening.Load)
	e.commit("t_a", event("t", "k", "now"))
	e.commit("t_b", eventAfter(-time.Second, "due"))
	e.broker.waitFor(t, "now")
	e.broker.waitFor(t, "due")
	require.Len(t, e.broker.labels(), 2)
}

func TestTheSweepFindsWorkThatSentNoNotification(t *testing.T) {
	e := newEstate(t, "t_a", "t_b")
	e.start(e.tenants(), forwarder.Config{PollOnly: true, PollInterval: 20 * time.Millisecond, MaxAttempts: 1})
	e.commit("t_a", eventAfter(200*time.Millisecond, "due"), eventAfter(time.Hour, "later"))
	e.broker.waitFor(t, "due")
	e.broker.follow(func(transports.Message) error { return transports.ErrRejected })
	e.commit("t_b", event("t", "k", "retried"))
	e.WaitForCount(1, "t_b.outbox_events WHERE dead_at IS NOT NULL")
	e.WaitForCount(0, "(SELECT FROM t_a.outbox_relays UNION ALL SELECT FROM t_b.outbox_relays) AS awake")
	e.broker.follow(nil)
	_, err := e.store("t_b").RetryDead(t.Context(), store.Filter{All: true})
	require.NoError(t, err)
	e.broker.waitFor(t, "retried")
}

func TestSchemasComeAndGoWhileTheRelayRuns(t *testing.T) {
	e := newEstate(t)
	e.start(e.tenants(), forwarder.Config{})
	e.waitForLog("no schema matches yet")
	for _, label := range []string{"new", "made again"} {
		e.add("t_a")
		e.commit("t_a", event("t", "k", label))
		e.broker.waitFor(t, label)
		require.NoError(t, testenv.Retry(t.Context(), func() error { // It may deadlock with the relay.
			_, err := e.Pool.Exec(t.Context(), "DROP SCHEMA t_a CASCADE")
			return err
		}))
	}
	e.Exec("CREATE SCHEMA t_empty")
	e.waitForLog("tenant=t_empty")
	e.waitForLog("tenants=0")
	require.Contains(t, e.Logged(), `have gone or changed" tenant=t_a`)
}

func TestBrokenTenantsStopNoOther(t *testing.T) {
	e := newEstate(t, "t_good", "t_locked1", "t_locked2", "t_locked3", "t_old")
	e.Exec("CREATE OR REPLACE VIEW t_old.outbox_schema AS SELECT 1 AS outbox_version, 1 AS compatible_from")
	for _, schema := range []string{"t_locked1", "t_locked2", "t_locked3", "t_old"} {
		e.commit(schema, event("t", "k", schema))
	}
	locks := e.Begin()
	_, err := locks.Exec(t.Context(), "LOCK t_locked1.outbox_events, t_locked2.outbox_events, t_locked3.outbox_schema")
	require.NoError(t, err)
	e.start(e.tenants(), forwarder.Config{})
	for _, broken := range []string{"t_locked1", "t_locked2", "t_locked3"} {
		e.waitForLog("tenant=" + broken + ` cause="ERROR: canceling statement due to lock timeout`)
	}
	testenv.WaitFor(t, "the old tenant's watch to say why", func() bool {
		return e.Count("t_old.outbox_watchers WHERE report ->> 'database_error' LIKE '%it is at version 1%'") == 1
	})
	e.commit("t_good", event("t", "k", "good"))
	e.broker.waitFor(t, "good")
	require.Equal(t, []string{"good"}, e.broker.labels())

	require.NoError(t, locks.Rollback(t.Context()))
	e.Exec(fmt.Sprintf("CREATE OR REPLACE VIEW t_old.outbox_schema AS SELECT %d AS outbox_version, 1 AS compatible_from", store.SchemaVersion))
	testenv.WaitFor(t, "the mended tenants' events", func() bool { return len(e.broker.labels()) == 5 })
}

// meteredTenants counts the bytes that all tenants together have read and not yet acknowledged.
type meteredTenants struct {
	driver.Tenants
	held, peak *atomic.Int64
}

func (m meteredTenants) Sources() driver.Tenants { return m }

func (m meteredTenants) Source(schema string) driver.Source {
	return &meteredStore{inner: m.Tenants.Source(schema), held: m.held, peak: m.peak}
}

func TestStuckTenantsShareOneBudgetAndLeaveRoomForAnother(t *testing.T) {
	// On their own they would hold twice the budget. With large events, the first of each fills it.
	t.Run("small events", func(t *testing.T) { testStuckTenants(t, 10_000, 40, 1.1) })
	t.Run("large events", func(t *testing.T) { testStuckTenants(t, 300_000, 3, 2.3) })
}

func testStuckTenants(t *testing.T, size, each int, mostBudgets float64) {
	t.Helper()
	const budget = 1 << 20
	stuck := []string{"t_1", "t_2", "t_3", "t_4", "t_5", "t_6", "t_7", "t_8"}
	e := newEstate(t, append(stuck, "t_quiet")...)
	locks := e.Begin()
	for _, schema := range stuck {
		e.Exec(`INSERT INTO `+schema+`.outbox_events (topic, aggregate_id, event_type, payload)
		        SELECT $1, n, 'e', to_json(repeat('x', $2)) FROM generate_series(1, $3::integer) n`, schema, size, each)
		_, err := locks.Exec(t.Context(), "LOCK "+schema+".outbox_history") // What is published then stays in memory.
		require.NoError(t, err)
	}
	metered := meteredTenants{e.tenants().Sources(), new(atomic.Int64), new(atomic.Int64)}
	e.start(metered, forwarder.Config{MaxBufferBytes: budget, LeaseDuration: time.Hour})
	for _, schema := range stuck {
		e.waitForLog(`cannot be recorded; retrying" tenant=` + schema)
	}
	e.commit("t_quiet", event("quiet", "k", "quiet"))
	e.broker.waitFor(t, "quiet")
	require.Less(t, float64(metered.peak.Load()), mostBudgets*budget)
	require.NoError(t, locks.Rollback(t.Context()))
	testenv.WaitFor(t, "every event", func() bool { return len(e.broker.messages()) > len(stuck)*each })
	e.broker.requireOnceInOrder(t, len(stuck)*each+1)
}

func TestASleepingTenantsHistoryIsPrunedUnlessItsSchemaIsAnotherReleases(t *testing.T) {
	e := newEstate(t, "t_a", "t_old")
	e.Exec("CREATE OR REPLACE VIEW t_old.outbox_schema AS SELECT 1 AS outbox_version, 1 AS compatible_from")
	for _, schema := range []string{"t_old", "t_a"} {
		e.Exec(`INSERT INTO ` + schema + `.outbox_history (sequence, id, created_at, schema_version, attempts, aggregate_id, event_type, topic)
		        VALUES (1, gen_random_uuid(), now(), 1, 0, 'k', 'e', 't')`)
	}
	e.start(e.tenants(), forwarder.Config{Retention: time.Second})
	e.WaitForCount(0, "t_a.outbox_history")
	e.waitForLog("pruning failed")
	require.Equal(t, 1, e.Count("t_old.outbox_history"))
}

func TestATenantIsServedAndShownOnceItHasItsGrants(t *testing.T) {
	e := newEstate(t, "t_a")
	role, url := e.Role()
	events, err := store.New(testenv.Pool(t, url), store.Config{})
	require.NoError(t, err)
	tenants, err := events.Tenants("t_*")
	require.NoError(t, err)
	e.commit("t_a", event("t", "k", "e"))
	e.start(tenants, forwarder.Config{PollOnly: true})
	e.waitForLog("permission denied")
	grants, err := store.GrantSQL(store.Config{Schema: "t_a"}, store.DutyRelay, role)
	require.NoError(t, err)
	e.Exec(grants)
	e.broker.waitFor(t, "e")
	e.WaitForCount(1, "t_a.outbox_watchers WHERE report ->> 'database_error' IS NULL")
}

func TestOneOutboxKeepsATenantPlaceholderAsItStandsAndSaysSo(t *testing.T) {
	db, broker, r := running(t, forwarder.Config{TopicPrefix: "{tenant}."})
	db.Commit(event("t", "k", "e"))
	broker.waitFor(t, "e")
	require.Equal(t, "{tenant}.t", broker.messages()[0].Topic)
	require.Contains(t, r.Logged(), "replaced only under --schemas")
}
