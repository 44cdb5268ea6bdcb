package forwarder_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

// These tests hold the relay's log, reports and metrics to the truth.

func TestARelayRefusesToWorkUnderAPolicyAndOrderHolds(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Exec("ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox_events USING (event_type <> 'hidden')")
	db.Commit(event("t", "k", "hidden"), event("t", "k", "next"))
	r := start(t, db.StoreAs(store.DutyRelay, store.Config{}), broker, forwarder.Config{})
	testenv.WaitFor(t, "status to give the cause", func() bool {
		require.Empty(t, broker.labels())
		status, err := db.Store.Status(t.Context())
		require.NoError(t, err)
		return len(status.Relays) == 1 && strings.Contains(status.Relays[0].DatabaseError, "row-level security")
	})
	require.Contains(t, r.Logged(), "BYPASSRLS")
	_, err := db.StoreAs(store.DutyOperator, store.Config{}).Status(t.Context())
	require.ErrorContains(t, err, "row-level security", "a report must not leave hidden events out")

	db.Exec("ALTER TABLE outbox_events DISABLE ROW LEVEL SECURITY")
	db.WaitUntilDrained()
	require.Equal(t, []string{"hidden", "next"}, broker.labels())
}

func TestReadingDoesNotPassForRecording(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Exec("ALTER TABLE outbox_history ADD CONSTRAINT never CHECK (false)")
	r := start(t, db.Store, broker, forwarder.Config{})
	db.Commit(event("t", "k", "first"))
	testenv.WaitFor(t, "a failure", func() bool { return strings.Contains(r.Logged(), "WARN") })
	db.Commit(event("t", "k", "second"))
	broker.waitFor(t, "second")
	require.NotRegexp(t, "is back|again", r.Logged())
	db.Exec("ALTER TABLE outbox_history DROP CONSTRAINT never")
	testenv.WaitFor(t, "the recovery", func() bool { return strings.Contains(r.Logged(), "recording again") })
}

func TestALatin1DatabaseStoresADeadLetterInAnyLanguage(t *testing.T) {
	t.Parallel()
	db, broker := testenv.Latin1Database(t), &scriptedBroker{}
	broker.follow(func(m transports.Message) error {
		if label(m) == "bad" {
			return fmt.Errorf("%w: 너무 큼", transports.ErrRejected)
		}
		return nil
	})
	db.Commit(event("t", "k", "bad"), event("t", "café", "good"))
	r := start(t, db.Store, broker, forwarder.Config{})
	db.WaitForCount(1, "outbox_events WHERE dead_at IS NOT NULL")
	broker.waitFor(t, "good")
	require.Equal(t, "café", broker.messages()[0].Key)
	require.NotContains(t, r.Logged(), "client_encoding")

	unconverted, err := store.New(testenv.Pool(t, testenv.Postgres(t).URL(db.Name)), store.Config{})
	require.NoError(t, err)
	r = start(t, unconverted, broker, forwarder.Config{})
	testenv.WaitFor(t, "a warning", func() bool { return strings.Contains(r.Logged(), "add client_encoding=UTF8") })
}

func TestAnotherBrokersSuccessIsNoRecovery(t *testing.T) {
	t.Parallel()
	db, up, down := testenv.NewDatabase(t), &scriptedBroker{}, &scriptedBroker{down: true}
	router, err := routing.New(routing.Config{
		Brokers: map[string]transports.Transport{"up": up, "down": down},
		Routes:  []routing.Route{{Topic: "waiting", To: []string{"down"}}, {Topic: "*", To: []string{"up"}}},
	})
	require.NoError(t, err)
	db.Commit(event("waiting", "k", "e"))
	r := start(t, db.Store, router, forwarder.Config{})
	testenv.WaitFor(t, "a failure", func() bool { return strings.Contains(r.Logged(), "publishing failed") })
	db.Commit(event("flowing", "k", "e"))
	db.WaitForCount(1, "outbox_history")
	require.NotContains(t, r.Logged(), "the broker is back")
	down.setDown(false)
	db.WaitUntilDrained()
	require.Contains(t, r.Logged(), "the broker is back")
}
