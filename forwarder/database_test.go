package forwarder_test

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// gated lets a test stop a relay's calls by locking the gate, as if the relay were not being scheduled,
// so that no error tells it what happened meanwhile.
func gated(events forwarder.Store) (_ forwarder.Store, gate *sync.RWMutex) {
	gate = new(sync.RWMutex)
	return intercept(events, func(_ string, call func() error) error {
		gate.RLock()
		defer gate.RUnlock()
		return call()
	}), gate
}

func pooledStore(t *testing.T, server *servers.Postgres, db *testenv.Database) *store.Store {
	t.Helper()
	events, err := store.New(testenv.Pool(t, testenv.PgBouncer(t, server).URL(db.Name)), store.Config{})
	require.NoError(t, err)
	return events
}

func TestASequenceThatGoesBackBehindAPoolerLosesNothing(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	// Each is prepared while the sequence is at 0, and strikes later.
	for name, prepare := range map[string]func(*testing.T, *servers.Postgres, *testenv.Database) func(){
		"failover to a copy that lags": func(t *testing.T, server *servers.Postgres, _ *testenv.Database) func() {
			server.Shutdown()
			require.NoError(t, exec.CommandContext(t.Context(), "cp", "-a", server.DataDir(), server.DataDir()+".copy").Run())
			require.NoError(t, server.Start(t.Context()))
			return func() {
				server.Kill()
				require.NoError(t, os.RemoveAll(server.DataDir()))
				require.NoError(t, os.Rename(server.DataDir()+".copy", server.DataDir()))
				require.NoError(t, server.Start(t.Context()))
			}
		},
		"a crash that the postmaster survives": func(t *testing.T, _ *servers.Postgres, db *testenv.Database) func() {
			return func() {
				started := testenv.Value[time.Time](db, "SELECT pg_postmaster_start_time()")
				db.Exec("CREATE UNLOGGED TABLE canary AS SELECT 1")
				require.NoError(t, syscall.Kill(testenv.Value[int](db, "SELECT pg_backend_pid()"), syscall.SIGKILL))
				testenv.WaitFor(t, "crash recovery", func() bool {
					survivors := 1
					return db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM canary").Scan(&survivors) == nil && survivors == 0
				})
				require.Equal(t, started, testenv.Value[time.Time](db, "SELECT pg_postmaster_start_time()"))
				// As if the log's tail had not reached the disk.
				db.Exec("DELETE FROM outbox_events; SELECT setval('outbox_sequence', 1, false)")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := testenv.Own(t, servers.StartPostgres)
			db, broker := testenv.DatabaseOn(t, server), &scriptedBroker{}
			strike := prepare(t, server, db)
			events, gate := gated(pooledStore(t, server, db))
			start(t, events, broker, forwarder.Config{LeaseDuration: time.Hour})
			reached, release := broker.stall(t, "in flight")
			db.Commit(event("old", "k", "in flight"))
			<-reached
			keepBusy(t, db, broker)

			gate.Lock()
			drawn := testenv.Value[int](db, "SELECT last_value FROM outbox_sequence")
			strike()
			db.Fill("new", "k", 7, drawn+10)
			require.Equal(t, 1, testenv.Value[int](db, "SELECT min(sequence) FROM outbox_events"))
			release()
			gate.Unlock()

			db.WaitUntilDrained()
			require.Equal(t, drawn+10, strings.Count(strings.Join(broker.labels(), " "), "filled"))
		})
	}
}

func TestACleanRestartEndsTheSessionToo(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	db, broker := testenv.DatabaseOn(t, server), &scriptedBroker{}
	events, gate := gated(db.Store)
	start(t, events, broker, forwarder.Config{LeaseDuration: time.Hour})
	keepBusy(t, db, broker)
	db.WaitUntilDrained()

	// A restore from a cold backup brings the relay's own row back with it.
	gate.Lock()
	drawn := testenv.Value[int](db, "SELECT last_value FROM outbox_sequence")
	server.Shutdown()
	require.NoError(t, server.Start(t.Context()))
	require.Equal(t, 1, db.Count("outbox_relays"))
	db.Exec("SELECT setval('outbox_sequence', 1, false)")
	db.Fill("new", "k", 7, drawn+10)
	gate.Unlock()
	db.WaitUntilDrained()
}

func TestItRidesOutDatabaseRestarts(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	db, broker := testenv.DatabaseOn(t, server), &scriptedBroker{}
	server.Kill()
	r := start(t, db.Store, broker, forwarder.Config{})
	testenv.WaitFor(t, "a failed start", func() bool { return strings.Contains(r.Logged(), "a database call failed") })
	require.NoError(t, server.Start(t.Context()))

	reached, release := broker.stall(t, "in flight")
	db.Commit(event("t", "k", "in flight"), event("t", "k", "next"))
	<-reached
	server.Kill()
	release()
	broker.waitFor(t, "in flight")
	require.NoError(t, server.Start(t.Context()))
	db.Commit(event("t", "k", "last"))
	db.WaitUntilDrained()
	require.Equal(t, []string{"in flight", "next", "last"}, broker.labels(), "acknowledgements are kept until they can be recorded")
	require.NotContains(t, r.Logged(), servers.Password)
}

func TestItWorksBehindPgBouncerWithNoSetting(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	events := pooledStore(t, testenv.Postgres(t), db)
	r := start(t, events, broker, forwarder.Config{})
	start(t, events, broker, forwarder.Config{})
	testenv.WaitFor(t, "polling to take over", func() bool { return strings.Contains(r.Logged(), "polling only") })
	db.Fill("t", "k", 100, 5000)
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 5000)
	require.NotContains(t, r.Logged(), "WARN")
}

func TestPollingAloneDeliversWhenWritersDoNotNotify(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{PollOnly: true})
	db.WaitForCount(64, "outbox_leases")
	tx := db.Open(event("t", "k", "two-phase"))
	_, err := tx.Exec(t.Context(), "SET LOCAL outbox.notify = off; PREPARE TRANSACTION '"+db.Name+"'")
	require.NoError(t, err)
	db.Exec("COMMIT PREPARED '" + db.Name + "'")
	broker.waitFor(t, "two-phase")
	require.Zero(t, db.Count("pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"))
}

func TestACutListenerListensAgainAndPollsAtOnce(t *testing.T) {
	db, broker, _ := running(t, forwarder.WithoutPolling(forwarder.Config{}))
	const listener = "pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN outbox_events' AND state = 'idle'"
	db.WaitForCount(1, listener)
	db.Commit(event("t", "k", "notified"))
	broker.waitFor(t, "notified")
	db.WaitUntilDrained()

	db.Exec(`SET LOCAL outbox.notify = off; INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'missed', '{}')`)
	cut := testenv.Value[int](db, "SELECT pid FROM "+listener)
	db.Exec("SELECT pg_terminate_backend($1)", cut)
	broker.waitFor(t, "missed")
	db.WaitForCount(1, listener+" AND pid <> $1", cut)
	db.Commit(event("t", "k", "notified again"))
	broker.waitFor(t, "notified again")
}

func TestACommitThatAnotherSilencedIsFoundWithoutAWaitForThePollInterval(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{PollInterval: time.Hour})
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN outbox_events' AND state = 'idle'")
	notifying, silent := db.Open(event("t", "a", "notifying")), db.Open(event("t", "b", "silent"))
	for _, tx := range []pgx.Tx{notifying, silent} {
		_, err := tx.Exec(t.Context(), "SET CONSTRAINTS ALL IMMEDIATE") // This runs the trigger, as the start of COMMIT does.
		require.NoError(t, err)
	}
	require.NoError(t, notifying.Commit(t.Context()))
	broker.waitFor(t, "notifying")
	require.NoError(t, silent.Commit(t.Context()))
	broker.waitFor(t, "silent")
}

func TestRunNamesASchemaProblem(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	f, err := forwarder.New(db.Store, &scriptedBroker{}, forwarder.Config{PollOnly: true})
	require.NoError(t, err)
	require.ErrorIs(t, f.Run(t.Context()), outbox.ErrSchemaMissing)

	require.NoError(t, db.Store.Migrate(t.Context()))
	done := make(chan error)
	go func() { done <- f.Run(t.Context()) }()
	db.WaitForCount(64, "outbox_leases")
	db.Exec("ALTER TABLE outbox_relays RENAME TO gone")
	require.ErrorIs(t, <-done, outbox.ErrSchemaMissing)
}

func TestBadConfigNamesItsField(t *testing.T) {
	db := testenv.NewDatabase(t)
	for field, config := range map[string]forwarder.Config{
		"LeaseDuration is 10ns": {LeaseDuration: 10},
		"PollInterval":          {PollInterval: -1},
		"MaxAttempts":           {MaxAttempts: -1},
		"MaxBufferBytes":        {MaxBufferBytes: 32},
		"MaxRetryBackoff":       {RetryBackoff: time.Minute, MaxRetryBackoff: time.Second},
		"TopicPrefix":           {TopicPrefix: "a\n"},
	} {
		_, err := forwarder.New(db.Store, &scriptedBroker{}, config)
		require.ErrorContains(t, err, field)
	}
	_, err := forwarder.New(db.Store, nil, forwarder.Config{})
	require.ErrorContains(t, err, "needs a store and a transport")
}
