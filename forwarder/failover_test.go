package forwarder_test

import (
	"context"
	"database/sql"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// relaysOn starts a relay on each kind of pool, each with a database and a broker of its own.
func relaysOn(t *testing.T, pair *testenv.Pair, config forwarder.Config) (relays []pairRelay) {
	t.Helper()
	for _, isSQL := range []bool{false, true} {
		db := testenv.DatabaseOn(t, pair.Primary)
		settings := pair.Settings(db)
		var events *store.Store
		var err error
		if isSQL {
			handle := sql.OpenDB(stdlib.GetConnector(*settings.ConnConfig))
			t.Cleanup(func() { require.NoError(t, handle.Close()) })
			events, err = store.NewSQL(handle, store.Config{})
		} else {
			events, err = store.New(testenv.PoolWith(t, settings), store.Config{})
		}
		require.NoError(t, err)
		r := pairRelay{db: db, broker: &scriptedBroker{}}
		r.relay = start(t, events, r.broker, config)
		db.Commit(event("t", "k", "before"))
		db.WaitUntilDrained()
		relays = append(relays, r)
	}
	return relays
}

type pairRelay struct {
	*relay
	db     *testenv.Database
	broker *scriptedBroker
}

func (r pairRelay) requireFollows(t *testing.T, primary *servers.Postgres) {
	t.Helper()
	db := r.db.On(primary)
	db.Commit(event("t", "k", "after"))
	db.WaitUntilDrained()
	require.Equal(t, []string{"before", "after"}, r.broker.labels())
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN outbox_events'")
	require.NotContains(t, r.Logged(), "connection string needs")
	require.NotContains(t, r.Logged(), servers.Password)
}

func TestItFollowsASwitchoverThatLeavesTheOldPrimaryUp(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	relays := relaysOn(t, pair, forwarder.Config{})
	_, err := pair.SwitchOver(t.Context(), "")
	require.NoError(t, err)
	for _, r := range relays {
		r.requireFollows(t, pair.Primary)
		require.Contains(t, r.Logged(), "PostgreSQL at "+pair.Other.Address()+" is read-only")
	}
}

func TestItLeavesAPrimaryThatHangs(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	relays := relaysOn(t, pair, forwarder.Config{})
	pair.HangAndPromote()
	for _, r := range relays {
		r.requireFollows(t, pair.Primary)
		require.Contains(t, r.Logged(), "PostgreSQL at "+pair.Other.Address()+" did not answer")
	}
}

func TestAStandbyIsNamedAndSoAreTheParametersThatPassItOver(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	db := testenv.DatabaseOn(t, pair.Primary)
	require.NoError(t, pair.StartStandby(t.Context()))
	standby := pair.Other.Address()
	url := strings.Replace(pair.Other.URL(db.Name), standby, standby+","+pair.Primary.Address(), 1)
	relayOn := func(url string) (*relay, *scriptedBroker) {
		pool, err := pgxpool.New(context.Background(), url)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		events, err := store.New(pool, store.Config{})
		require.NoError(t, err)
		broker := &scriptedBroker{}
		return start(t, events, broker, forwarder.Config{}), broker
	}

	onStandby, _ := relayOn(pair.Other.URL(db.Name))
	testenv.WaitFor(t, "the reader and the listener to name the standby", func() bool {
		return strings.Count(onStandby.Logged(), "PostgreSQL at "+standby+" is a standby") >= 2
	})
	require.NotContains(t, onStandby.Logged(), "pooler")

	const advice = "target_session_attrs=read-write&connect_timeout=5"
	unadvised, _ := relayOn(url)
	testenv.WaitFor(t, "advice", func() bool { return strings.Contains(unadvised.Logged(), `add="`+advice) })
	_, broker := relayOn(url + "&" + advice)
	db.Commit(event("t", "k", "e"))
	broker.waitFor(t, "e")
}

// A consumer that dropped events whose sequence is no higher than the last would lose the second one here.
func TestAfterFailoverToAStandbyThatLagsOnlyTheIDTellsEventsApart(t *testing.T) {
	t.Parallel()
	pair, broker := testenv.NewPair(t), &scriptedBroker{}
	db := testenv.DatabaseOn(t, pair.Primary)
	require.NoError(t, pair.StartStandby(t.Context()))
	pair.Other.Shutdown()
	events, err := store.New(testenv.PoolWith(t, pair.Settings(db)), store.Config{})
	require.NoError(t, err)
	start(t, events, broker, forwarder.Config{})
	db.Commit(event("t", "k", "undone by the failover"))
	db.WaitUntilDrained()

	pair.Primary.Kill()
	require.NoError(t, pair.Other.Start(t.Context()))
	require.NoError(t, pair.Promote(t.Context()))
	db.On(pair.Primary).Commit(event("t", "k", "new"))
	broker.waitFor(t, "new")
	first, second := broker.messages()[0].Message, broker.messages()[1].Message
	sequenceOf := func(header string) int {
		sequence, err := strconv.Atoi(header)
		require.NoError(t, err)
		return sequence
	}
	require.LessOrEqual(t, sequenceOf(second.Metadata[outbox.HeaderSequence]), sequenceOf(first.Metadata[outbox.HeaderSequence]))
	require.NotEqual(t, first.UUID, second.UUID)

	guarantees, err := os.ReadFile("../docs/guarantees.md")
	require.NoError(t, err)
	require.Contains(t, string(guarantees), "Never drop an event by its `sequence`")
}
