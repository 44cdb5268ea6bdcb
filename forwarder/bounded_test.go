package forwarder_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

var backlog = flag.Int("backlog", 150_000, "how many events wait behind a dead letter")

// fillBehindDeadLetter adds a dead letter of the topic "stuck", and a backlog of its key behind it.
func fillBehindDeadLetter(db *testenv.Database, key string) {
	db.Exec(fmt.Sprintf(`
		SET LOCAL session_replication_role = replica; -- It skips the triggers, which would triple the time.
		INSERT INTO outbox_holds VALUES ('%[1]s', 'stuck', NULL, 'infinity');
		INSERT INTO outbox_events (id, topic, aggregate_id, event_type, payload, checked_size, dead_at)
		SELECT lpad(n::text, 32, '0')::uuid, 'stuck', '%[1]s', 'stuck', '{}', 2, CASE WHEN n = 0 THEN now() END
		FROM generate_series(0, %[2]d) n`, key, *backlog))
}

// storeWithTimeout returns a store whose role has a statement_timeout.
func storeWithTimeout(t *testing.T, db *testenv.Database, timeout string) *store.Store {
	t.Helper()
	role, url := db.Role(store.DutyRelay)
	db.Exec("ALTER ROLE " + role + " SET statement_timeout = '" + timeout + "'")
	events, err := store.New(testenv.Pool(t, url), store.Config{})
	require.NoError(t, err)
	return events
}

func TestNeitherABacklogNorAnOpenWriterNorATimeOutStopsOtherTopics(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	slow := db.Open(event("live", "slow", "slow 1"))
	fillBehindDeadLetter(db, "dead")
	db.Commit(event("live", "k", "beside the open writer"))

	// One pass over the backlog takes several times the time-out.
	timeout := time.Duration(*backlog) * 250 * time.Nanosecond
	start(t, storeWithTimeout(t, db, timeout.Round(time.Millisecond).String()), broker, forwarder.Config{})
	broker.waitFor(t, "beside the open writer")

	// The relay has gone past the writer's first event, and must come back for it before it takes the second.
	require.NoError(t, db.Store.Enqueue(t.Context(), slow, event("live", "slow", "slow 2")))
	require.NoError(t, slow.Commit(t.Context()))
	db.Commit(event("live", "slow", "slow 3"))
	broker.waitFor(t, "slow 3")
	require.Equal(t, []string{"beside the open writer", "slow 1", "slow 2", "slow 3"}, slices.Compact(broker.labels()))
}

// The index of keys goes by aggregate id, so a key shares its entries with the same id in other topics.
func TestAHeldKeyDrainsPastTheBacklogOfItsIDInAnotherTopic(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Commit(event("live", "42", "before"))
	fillBehindDeadLetter(db, "42")
	db.Commit(event("live", "42", "after"))
	db.Exec("INSERT INTO outbox_holds VALUES ('42', 'live', NULL, now())")

	timeout := time.Duration(*backlog) * 100 * time.Nanosecond
	start(t, storeWithTimeout(t, db, timeout.Round(time.Millisecond).String()), broker, forwarder.Config{})
	broker.waitFor(t, "after")
	require.Equal(t, "before", broker.labels()[0])
}

func TestAnOpenWriterAddsNoMoreThanAWindowToAPoll(t *testing.T) {
	testenv.Slow(t)
	db, m := metered(t)
	db.Open(event("t", "open", "e"))
	fillBehindDeadLetter(db, "dead")
	const fewRows = 100
	testenv.WaitFor(t, "a poll to read few rows", func() bool {
		m.take()
		db.Commit(event("t", "k", "e"))
		db.WaitForCount(0, "outbox_events WHERE topic = 't' AND dead_at IS NULL")
		most := m.take()
		require.Less(t, most.rows, float64(*backlog), "one statement went over the whole backlog")
		return most.rows > 0 && most.rows < fewRows
	})
}

func TestABatchTooSlowToRecordAtOnceIsRecordedInParts(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Exec(`CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.005); RETURN NULL; END $$;
		CREATE TRIGGER audit AFTER INSERT ON outbox_history FOR EACH ROW EXECUTE FUNCTION audit()`)
	db.Fill("t", "k", 200, 200)
	start(t, storeWithTimeout(t, db, "500ms"), broker, forwarder.Config{})
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 200)
}

func TestTheLeaseIsRenewedDuringASlowScan(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	scanning, finished := make(chan struct{}), make(chan struct{})
	finish := sync.OnceFunc(func() { close(finished) })
	defer finish()
	stall := sync.OnceFunc(func() {
		close(scanning)
		<-finished
	})
	slow := intercept(db.Store, func(method string, call func() error) error {
		if method == "Scan" {
			stall()
		}
		return call()
	})
	db.Commit(event("t", "k", "e"))
	r := start(t, slow, broker, forwarder.Config{LeaseDuration: time.Second})
	<-scanning
	expiry := testenv.Value[time.Time](db, "SELECT expires_at FROM outbox_relays")
	db.WaitForCount(1, "outbox_relays WHERE expires_at > $1::timestamptz + interval '2 seconds'", expiry)
	finish()
	broker.waitFor(t, "e")
	require.NotContains(t, r.Logged(), "WARN")
}

func TestEventsFlowWhileHeldKeysCannotBeListed(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	failing := intercept(db.Store, func(method string, call func() error) error {
		if method == "DueKeys" {
			return context.DeadlineExceeded
		}
		return call()
	})
	r := start(t, failing, broker, forwarder.Config{})
	db.Commit(event("t", "k", "e"))
	broker.waitFor(t, "e")
	require.Contains(t, r.Logged(), "a database call failed")
}
