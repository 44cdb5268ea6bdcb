package forwarder_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func TestAKeyReleasedFromElsewhereUnderTrafficKeepsItsOrder(t *testing.T) {
	testenv.Slow(t)
	db, broker, _ := running(t, forwarder.Config{PollInterval: 10 * time.Millisecond})
	operator := db.StoreAs(store.DutyOperator, store.Config{})
	writing, stopWriting := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for err == nil && writing.Err() == nil {
			_, err = db.Pool.Exec(t.Context(), `INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
				SELECT 't', 'k', CASE WHEN n = 7 THEN 'poison' ELSE 'e' END, '{}' FROM generate_series(1, 40) n, pg_sleep(0.01)`)
		}
		return err
	})
	// Each poison event fails the first time that it is tried.
	tried := map[string]bool{}
	broker.follow(func(m transports.Message) error {
		if label(m) == "poison" && !tried[m.Message.UUID] && len(tried) < 20 {
			tried[m.Message.UUID] = true
			return transports.ErrRejected
		}
		return nil
	})
	discarded := 0
	for round := range 20 {
		db.WaitForCount(1, "outbox_events WHERE dead_at IS NOT NULL")
		release := operator.RetryDead
		if round%2 == 1 {
			release, discarded = operator.DiscardDead, discarded+1
		}
		released, err := release(t.Context(), store.Filter{AggregateID: "k"})
		require.NoError(t, err)
		require.EqualValues(t, 1, released)
	}
	stopWriting()
	require.NoError(t, writer.Wait())
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, db.Count("outbox_log")-discarded)
}

func TestLaterEventsPassWhereTheTopicSaysSoAndEachDeadLetterIsAnnounced(t *testing.T) {
	letters := make(chan forwarder.DeadLetter, 10)
	db, broker, r := running(t, forwarder.Config{
		Topics: map[string]forwarder.TopicConfig{"metrics": {LetPass: true}},
		OnDeadLetter: func(_ context.Context, letter forwarder.DeadLetter) {
			letters <- letter
			panic("a bug in the callback")
		},
	})
	broker.follow(failing("poison", fmt.Errorf("%w: too large", transports.ErrRejected)))
	db.Commit(event("orders", "k", "poison"), event("orders", "k", "held"), event("metrics", "k", "poison"), event("metrics", "k", "passed"))
	broker.waitFor(t, "passed")
	for range 2 {
		letter := <-letters
		require.Equal(t, forwarder.DeadLetter{
			ID: letter.ID, Topic: letter.Topic, AggregateID: "k", Type: "poison", Attempts: 1, LastError: "message rejected: too large",
		}, letter)
		require.Equal(t, 1, db.Count("outbox_log WHERE status = 'dead' AND id = $1 AND topic = $2", letter.ID, letter.Topic))
	}
	keepBusy(t, db, broker)
	require.NotContains(t, broker.labels(), "held")
	require.Contains(t, r.Logged(), "OnDeadLetter panicked")

	broker.follow(nil)
	_, err := db.Store.RetryDead(t.Context(), store.Filter{All: true})
	require.NoError(t, err)
	db.WaitUntilDrained()
	require.Len(t, broker.labels(), db.Count("outbox_log"))
	require.Empty(t, letters)
}

func TestWeightsShareACatchUpAndStarveNobody(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	db.Fill("bulk", "k", 5000, 25_000)
	db.Fill("payment", "k", 5000, 25_000)
	db.Commit(event("refund", "k", "last in the table"))
	start(t, db.Store, broker, forwarder.Config{Topics: map[string]forwarder.TopicConfig{"payment": {Weight: 4}, "refund": {Weight: 1}}})
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 50_001)
	require.Less(t, slices.Index(broker.labels(), "last in the table"), 8000)
	payments := 0
	for _, m := range broker.messages()[:25_000] {
		payments += strings.Count(m.Topic, "payment")
	}
	require.InDelta(t, 0.8, float64(payments)/25_000, 0.1)
}

func TestRetention(t *testing.T) {
	t.Parallel()
	const old = `INSERT INTO outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, aggregate_id, event_type, topic)
		VALUES (0, gen_random_uuid(), now(), now() - interval '1 hour', 1, 0, 'k', 'old', 't')`
	for retention, kept := range map[time.Duration]int{time.Second: 0, 0: 101, forwarder.KeepForever: 101, forwarder.KeepNothing: 1} {
		db, broker := testenv.NewDatabase(t), &scriptedBroker{}
		db.Exec(old)
		db.Fill("t", "k", 10, 100)
		r := start(t, db.StoreAs(store.DutyRelay, store.Config{}), broker, forwarder.Config{Retention: retention})
		db.WaitUntilDrained()
		db.WaitForCount(kept, "outbox_history")
		r.stop()
		require.NotContains(t, r.Logged(), "WARN")
		broker.requireOnceInOrder(t, 100)
	}
}

func TestFailingUpkeepDoesNotStopDelivery(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	role, url := db.Role(store.DutyRelay)
	db.Exec("REVOKE DELETE ON outbox_history FROM " + role)
	events, err := store.New(testenv.Pool(t, url), store.Config{})
	require.NoError(t, err)
	r := start(t, events, broker, forwarder.Config{Retention: time.Second})
	testenv.WaitFor(t, "pruning to fail", func() bool { return strings.Contains(r.Logged(), "pruning failed") })
	keepBusy(t, db, broker)
	db.WaitUntilDrained()
	require.Equal(t, 1, strings.Count(r.Logged(), "pruning failed"))
}

func TestStatusTellsOfARelayThatCannotRecord(t *testing.T) {
	db, _, _ := running(t, forwarder.Config{})
	db.Exec("ALTER TABLE outbox_history ADD CONSTRAINT broken CHECK (false)")
	db.Commit(event("t", "k", "e"))
	reports := func(failing bool) {
		testenv.WaitFor(t, "the report", func() bool {
			status, err := db.Store.Status(t.Context())
			require.NoError(t, err)
			return len(status.Relays) == 1 && strings.Contains(status.Relays[0].DatabaseError, "broken") == failing
		})
	}
	reports(true)
	db.Exec("ALTER TABLE outbox_history DROP CONSTRAINT broken")
	reports(false)
}

func TestEachDutysGrantsAreEnoughAndAReplayIsTheSameMessage(t *testing.T) {
	t.Parallel()
	db, broker, ctx := testenv.NewDatabase(t), &scriptedBroker{}, t.Context()
	_, writerURL := db.Role(store.DutyWriter)
	pool := testenv.Pool(t, writerURL)
	writer, err := store.New(pool, store.Config{LockKeys: true})
	require.NoError(t, err)
	require.NoError(t, writer.Migrate(ctx))
	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	require.NoError(t, writer.Enqueue(ctx, tx, event("t", "k", "poison"), event("t", "k", "e")))
	require.NoError(t, tx.Commit(ctx))
	_, err = writer.Events(ctx, store.Query{})
	require.ErrorContains(t, err, "permission denied")

	broker.follow(failing("poison", transports.ErrRejected))
	start(t, db.StoreAs(store.DutyRelay, store.Config{}), broker, forwarder.Config{})
	db.WaitForCount(1, "outbox_log WHERE status = 'dead'")
	operator := db.StoreAs(store.DutyOperator, store.Config{})
	_, err = operator.DiscardDead(ctx, store.Filter{All: true})
	require.NoError(t, err)
	db.WaitUntilDrained()
	_, err = operator.Replay(ctx, store.ReplayOptions{Filter: store.Filter{All: true}})
	require.NoError(t, err)
	db.WaitUntilDrained()
	messages := broker.messages()
	require.Len(t, messages, 2)
	require.True(t, messages[0].Message.Equals(messages[1].Message))
	require.Equal(t, "2", messages[1].Message.Metadata[outbox.HeaderSequence])
	_, statusErr := operator.Status(ctx)
	_, pruneErr := operator.Prune(ctx, store.PruneOptions{OlderThan: time.Microsecond})
	require.NoError(t, errors.Join(statusErr, pruneErr))
	require.Zero(t, db.Count("outbox_log"))
}

func TestStatusTellsWhatTheRelaysSee(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{Name: "only", RetryBackoff: time.Hour})
	broker.follow(func(m transports.Message) error {
		return map[string]error{
			"dead": fmt.Errorf("%w: too large", transports.ErrRejected), "flaky": errors.New("try later"),
			"paused": fmt.Errorf("%w: no queue", transports.ErrTopicRefused),
		}[m.Topic]
	})
	db.Fill("dead", "k", 2, 5)
	db.Fill("flaky", "k", 1, 3)
	db.Fill("paused", "k", 1, 4)
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, created_at)
	         SELECT 'slow', n, 'e', '{}', now() - n * interval '1 hour' FROM generate_series(1, 100) n`)
	var status store.Status
	waitFor := func(what string, condition func() bool) {
		testenv.WaitFor(t, what, func() bool {
			var err error
			status, err = db.Store.Status(t.Context())
			require.NoError(t, err)
			return condition()
		})
	}
	waitFor("every trouble", func() bool {
		topics := status.Topics
		return len(topics) == 4 && topics[0].Dead == 2 && topics[1].HeldKeys == 1 && topics[2].PausedBecause != "" && topics[3].LagP99Seconds > 0
	})
	var summary []string
	for _, topic := range status.Topics {
		summary = append(summary, fmt.Sprint(topic.Topic, " ", topic.Pending, topic.Dead, topic.HeldKeys, " ", topic.LastError, topic.PausedBecause))
	}
	require.Equal(t, []string{"dead 3 2 2 message rejected: too large", "flaky 3 0 1 try later", "paused 4 0 0 topic refused: no queue", "slow 0 0 0 "}, summary)
	slow := status.Topics[3]
	require.InEpsilonSlice(t, []float64{50 * 3600, 95 * 3600, 99 * 3600}, []float64{slow.LagP50Seconds, slow.LagP95Seconds, slow.LagP99Seconds}, 0.05)
	require.Positive(t, slow.PerSecond)
	require.Equal(t, []store.RetryStatus{{Topic: "dead", Type: "filled", Events: 2, Attempts: 2}, {Topic: "flaky", Type: "filled", Events: 1, Attempts: 1}}, status.Retries)
	require.Len(t, status.Relays[0].Shards, 64)

	broker.setDown(true)
	db.Commit(event("slow", "k", "e"))
	waitFor("the outage", func() bool { return status.Relays[0].BrokerError == "broker unavailable" })
	broker.follow(nil)
	broker.setDown(false)
	waitFor("recovery", func() bool { return status.Relays[0].BrokerError == "" && status.Topics[2].PausedBecause == "" })
}
