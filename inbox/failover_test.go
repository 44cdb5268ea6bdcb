package inbox_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// pairConsumer is a consumer whose pools list both servers of a pair.
type pairConsumer struct {
	*rig
	feed feed
}

// consumersOn starts a consumer on each kind of pool. Neither shares its pool with its store, and
// neither may fail a message once. Their handlers call before in the middle of their transactions.
func consumersOn(t *testing.T, pair *testenv.Pair, before func(label string)) []pairConsumer {
	t.Helper()
	newStore := func() (*rig, *store.Store) {
		r := rigOn(t, testenv.DatabaseOn(t, pair.Primary))
		events, err := store.New(testenv.PoolWith(t, pair.Settings(r.Database)), store.Config{})
		require.NoError(t, err)
		return r, events
	}
	onPgx, events := newStore()
	pgxInbox, err := inbox.New(events, testenv.PoolWith(t, pair.Settings(onPgx.Database)), onPgx.config(inbox.Config{MaxAttempts: 1}))
	require.NoError(t, err)
	pgxFeed, _ := consume(t, pgxInbox, func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		before(string(msg.Payload))
		return apply(ctx, tx, msg)
	})

	onSQL, events := newStore()
	db := sql.OpenDB(stdlib.GetConnector(*pair.Settings(onSQL.Database).ConnConfig))
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	sqlInbox, err := inbox.NewSQL(events, db, onSQL.config(inbox.Config{MaxAttempts: 1}))
	require.NoError(t, err)
	sqlFeed, _ := consume(t, sqlInbox, func(_ context.Context, tx *sql.Tx, msg *message.Message) error {
		before(string(msg.Payload))
		_, err := tx.ExecContext(msg.Context(), effectSQL, string(msg.Payload))
		return err
	})

	consumers := []pairConsumer{{onPgx, pgxFeed}, {onSQL, sqlFeed}}
	for _, c := range consumers {
		c.feed.send(t, labelled("k", "before"))
	}
	return consumers
}

func sendToEach(t *testing.T, consumers []pairConsumer, label string) (wait func()) {
	t.Helper()
	var sending sync.WaitGroup
	for _, c := range consumers {
		sending.Go(func() { c.feed.send(t, labelled("k", label)) })
	}
	return sending.Wait
}

func TestAnInboxFollowsASwitchover(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	consumers := consumersOn(t, pair, func(string) {})
	_, err := pair.SwitchOver(t.Context(), "")
	require.NoError(t, err)
	sendToEach(t, consumers, "after")()
	for _, c := range consumers {
		c.Database = c.On(pair.Primary)
		c.requireEffects("before", "after")
		require.Contains(t, c.log.Logged(), "is read-only")
	}
}

func TestAHandlerOnAPrimaryThatHangsRunsAgainOnTheNewOne(t *testing.T) {
	t.Parallel()
	pair := testenv.NewPair(t)
	inHand, hung := make(chan struct{}, 2), make(chan struct{})
	consumers := consumersOn(t, pair, func(label string) {
		if label == "in hand" {
			inHand <- struct{}{}
			<-hung
		}
	})
	wait := sendToEach(t, consumers, "in hand")
	<-inHand
	<-inHand
	pair.HangAndPromote()
	close(hung)
	wait()
	for _, c := range consumers {
		c.Database = c.On(pair.Primary)
		c.requireEffects("before", "in hand")
		require.Contains(t, c.log.Logged(), "PostgreSQL at "+pair.Other.Address()+" did not answer")
	}
}

func TestASlowHandlerOnAHealthyPrimaryIsLeftAlone(t *testing.T) {
	r := newRig(t)
	calls := 0
	f, stop := consume(t, r.inbox(inbox.Config{MaxAttempts: 1}), func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		calls++
		// Long enough for the store to ask whether the primary has moved.
		if _, err := tx.Exec(ctx, "SELECT pg_sleep(4.5)"); err != nil {
			return err
		}
		return apply(ctx, tx, msg)
	})
	f.send(t, labelled("k", "slow"))
	stop()
	r.requireEffects("slow")
	require.Equal(t, 1, calls)
}

func TestAnInboxSaysWhatItsPoolLacksToFollowAFailover(t *testing.T) {
	r := newRig(t)
	server := testenv.Postgres(t).Address()
	r.url = strings.Replace(r.url, server, server+","+testenv.UnusedAddress(t), 1)
	f, _ := consume(t, r.inbox(inbox.Config{}), apply)
	f.send(t, labelled("k", "e"))
	require.Regexp(t, `WARN.*add="target_session_attrs=read-write&connect_timeout=5"`, r.log.Logged())
}

func TestASlowHandlerIsLeftAloneAfterARestartThatTheInboxMissed(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	r := rigOn(t, testenv.DatabaseOn(t, server))
	pool := testenv.Pool(t, r.url)
	events, err := store.New(pool, store.Config{})
	require.NoError(t, err)
	// With polls this rare, the handler's transaction is the first to meet the new server.
	in, err := inbox.New(events, pool, inbox.Config{Consumer: "inventory", PollInterval: time.Hour})
	require.NoError(t, err)
	slowCalls := 0
	f, stop := consume(t, in, func(ctx context.Context, tx pgx.Tx, msg *message.Message) (err error) {
		if string(msg.Payload) == "slow" {
			slowCalls++
			_, err = tx.Exec(ctx, "SELECT pg_sleep(4.5)")
		}
		return err
	})
	testenv.WaitFor(t, "the first poll", func() bool { return r.Count("pg_stat_activity WHERE query = 'COMMIT'") > 0 })
	server.Shutdown()
	require.NoError(t, server.Start(t.Context()))
	f.send(t, labelled("k", "slow"))
	stop()
	require.Equal(t, 1, slowCalls)
}
