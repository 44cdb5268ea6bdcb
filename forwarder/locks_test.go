package forwarder_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func edit(t *testing.T, db *testenv.Database, label string) pgx.Tx {
	t.Helper()
	tx := db.Begin()
	changed, err := tx.Exec(t.Context(), `UPDATE outbox_events SET payload = '"mended"' WHERE event_type = $1`, label)
	require.NoError(t, err)
	require.EqualValues(t, 1, changed.RowsAffected())
	return tx
}

func TestAnOpenEditOfAFailingEventHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	broker.follow(func(m transports.Message) error {
		if label(m) == "poison" && string(m.Message.Payload) != `"mended"` {
			return transports.ErrRejected
		}
		return nil
	})
	db.Commit(event("t", "k", "poison"), event("t", "k", "behind"))
	open := edit(t, db, "poison")
	r := start(t, db.Store, broker, forwarder.Config{})
	db.WaitForCount(1, "outbox_holds")
	db.Commit(event("t", "other", "flows"))
	broker.waitFor(t, "flows")

	require.NoError(t, open.Commit(t.Context()))
	testenv.WaitFor(t, "the key to move", func() bool {
		// The old version may have been in flight, and then the mended row is a dead letter.
		_, err := db.Store.RetryDead(t.Context(), store.Filter{All: true})
		require.NoError(t, err)
		return db.Count("outbox_events") == 0
	})
	require.Equal(t, []string{"flows", "poison", "behind"}, broker.labels())
	require.NotContains(t, r.Logged(), "starting afresh")
}

func TestALockOnAPublishedEventHoldsUpNothing(t *testing.T) {
	t.Parallel()
	const overABuffer = 10_000
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Commit(event("t", "k0", "locked"))
	open := edit(t, db, "locked")
	db.Fill("t", "k", 500, overABuffer)
	r := start(t, db.Store, broker, forwarder.Config{})
	db.WaitForCount(1, "outbox_events")
	require.Contains(t, r.Logged(), "cannot be recorded yet")

	require.NoError(t, open.Rollback(t.Context()))
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 1+overABuffer)
}

func TestALockOnPublishedEventsDelaysNeitherAHandOverNorAStop(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Fill("t", "k", 50, 50)
	open := db.Begin()
	_, err := open.Exec(t.Context(), "SELECT FROM outbox_events FOR UPDATE")
	require.NoError(t, err)
	first := start(t, db.Store, broker, forwarder.Config{PublishTimeout: time.Hour})
	testenv.WaitFor(t, "every event", func() bool { return len(broker.messages()) == 50 })
	start(t, db.Store, broker, forwarder.Config{})
	db.WaitForCount(2, "(SELECT FROM outbox_leases GROUP BY relay HAVING count(*) = 32) AS halves")
	first.stop()

	require.NoError(t, open.Rollback(t.Context()))
	db.WaitUntilDrained()
	require.Equal(t, 50, db.Count("outbox_history"))
}

func TestStatusTellsOfLocksOnAWholeBuffer(t *testing.T) {
	t.Parallel()
	const overABuffer = 10_000
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Fill("t", "k", 500, overABuffer)
	open := db.Begin()
	_, err := open.Exec(t.Context(), "SELECT FROM outbox_events FOR UPDATE")
	require.NoError(t, err)
	start(t, db.Store, broker, forwarder.Config{})
	db.WaitForCount(1, "outbox_relays WHERE report::text LIKE '%has locked%'")
	require.NoError(t, open.Rollback(t.Context()))
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, overABuffer)
}

func TestOneAcknowledgersSuccessDoesNotHideTheOthersFailure(t *testing.T) {
	testenv.Slow(t)
	db, _, r := running(t, forwarder.Config{})
	db.Exec("ALTER TABLE outbox_history ADD CONSTRAINT broken CHECK (aggregate_id <> 'bad')")
	defer db.Exec("ALTER TABLE outbox_history DROP CONSTRAINT broken")
	db.Commit(event("t", "bad", "e"))
	testenv.WaitFor(t, "the failure", func() bool { return strings.Contains(r.Logged(), "broken") })
	// A report is due every three seconds, and is written at once when the error changes.
	for reports := map[string]bool{}; len(reports) < 3; {
		db.Commit(event("t", "good", "e"))
		db.WaitForCount(1, "outbox_events")
		report := testenv.Value[string](db, "SELECT coalesce(report::text, '') FROM outbox_relays")
		if len(reports) > 0 || strings.Contains(report, "broken") {
			reports[report] = true
			require.Contains(t, report, "broken")
		}
	}
}
