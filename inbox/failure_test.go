package inbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// failWhile fails the messages whose label starts with "bad", until mended.
func failWhile(mended *atomic.Bool, failure error) inbox.Handler[pgx.Tx] {
	return applyThen(func(label string) error {
		if strings.HasPrefix(label, "bad") && !mended.Load() {
			return failure
		}
		return nil
	})
}

func TestADeadLetterHoldsItsKeyUntilItIsRetriedOrDiscarded(t *testing.T) {
	r, operator := newRig(t), store.Filter{Consumer: "inventory", All: true}
	var mended atomic.Bool
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 3}), failWhile(&mended, errFailed))
	badB := labelled("b", "bad b")
	f.send(t, labelled("a", "bad a"), labelled("a", "a2"), badB, labelled("b", "b2"), labelled("c", "c1"))
	for _, dead := range r.deadLetters(2) {
		require.Equal(t, []any{"inventory", 3, "it failed"}, []any{dead.Consumer, dead.Attempts, dead.LastError})
	}
	f.send(t, labelled("a", "a3"), badB, labelled("c", "c2"))
	r.requireEffects("c1", "c2")
	status, err := r.StoreAs(store.DutyRelay, store.Config{}).Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, []store.ConsumerStatus{{Consumer: "inventory", Topic: topic, Dead: 2, Waiting: 3, LastError: "it failed"}}, status.Consumers)

	onCall := r.StoreAs(store.DutyOperator, store.Config{})
	change := func(apply func(context.Context, store.Filter) (int64, error), filter store.Filter) int64 {
		changed, err := apply(t.Context(), filter)
		require.NoError(t, err)
		return changed
	}
	require.Zero(t, change(onCall.RetryDead, store.Filter{All: true})+change(onCall.DiscardDead, store.Filter{Consumer: "another", All: true}))
	require.EqualValues(t, 1, change(onCall.DiscardDead, store.Filter{Consumer: "inventory", AggregateID: "b"}))
	r.requireEffects("c1", "c2", "b2")
	mended.Store(true)
	f.send(t, badB)
	require.EqualValues(t, 1, change(onCall.RetryDead, operator))
	r.requireEffects("c1", "c2", "b2", "bad a", "a2", "a3")
	operator.All, operator.IDs = false, []uuid.UUID{uuid.MustParse(badB.UUID)}
	require.EqualValues(t, 1, change(onCall.RetryDead, operator))
	r.requireEffects("c1", "c2", "b2", "bad a", "a2", "a3", "bad b")
	require.NotContains(t, r.log.Logged(), "bad a")
}

func TestWithLetPassAKeyFlowsPastItsDeadLetter(t *testing.T) {
	r := newRig(t)
	var mended atomic.Bool
	f, _ := consume(t, r.inbox(inbox.Config{LetPass: true, MaxAttempts: 2}), failWhile(&mended, errFailed))
	f.send(t, labelled("a", "bad"), labelled("a", "a2"))
	r.deadLetters(1)
	f.send(t, labelled("a", "a3"))
	r.requireEffects("a2", "a3")
	mended.Store(true)
	_, err := r.Store.RetryDead(t.Context(), store.Filter{Consumer: "inventory", All: true})
	require.NoError(t, err)
	r.requireEffects("a2", "a3", "bad")
}

func TestEachKindOfFailureCostsWhatItShould(t *testing.T) {
	r := newRig(t)
	r.Exec("ALTER TABLE effects ADD UNIQUE (label) DEFERRABLE INITIALLY DEFERRED; INSERT INTO effects (label) VALUES ('fails at commit')")
	var outages atomic.Int32
	f, _ := consume(t, r.inbox(inbox.Config{RetryBackoff: time.Hour, MaxRetryBackoff: 2 * time.Hour}), applyThen(func(label string) error {
		switch label {
		case "permanent":
			return fmt.Errorf("wrapped: %w", inbox.Permanent(errFailed))
		case "panics":
			panic("oh no")
		case "outage":
			if outages.Add(1) <= 3 {
				return inbox.Outage(errFailed)
			}
		}
		return nil
	}))
	for _, label := range []string{"permanent", "panics", "fails at commit", "outage"} {
		f.send(t, labelled(label, label))
	}
	r.requireEffects("fails at commit", "outage")
	require.Equal(t, []string{"permanent 1 dead wrapped: it", "panics 1 waits the handler", "fails at commit 1 waits ERROR: dupl"},
		testenv.Column[string](r.Database, `SELECT concat_ws(' ', aggregate_id, attempts,
			CASE WHEN dead_at IS NOT NULL THEN 'dead' WHEN due_at - now() BETWEEN '40 minutes' AND '80 minutes' THEN 'waits' END, left(last_error, 11))
			FROM outbox_parked ORDER BY sequence`))

	r.Exec("UPDATE outbox_parked SET attempts = 8, due_at = now() WHERE aggregate_id = 'panics'")
	r.WaitForCount(1, "outbox_parked WHERE attempts = 9 AND due_at - now() BETWEEN '70 minutes' AND '2 hours'")
}

func TestADatabaseOutageCostsNoAttempt(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	r := rigOn(t, testenv.DatabaseOn(t, server))
	var crash sync.Once
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 1}), applyThen(func(string) error {
		crash.Do(server.Kill)
		return nil
	}))
	var sending sync.WaitGroup
	sending.Go(func() { f.send(t, labelled("k", "1"), labelled("k", "2")) })
	testenv.WaitFor(t, "the outage to be logged", func() bool { return strings.Contains(r.log.Logged(), "cannot be handled") })
	crash.Do(func() { t.Error("the server was not killed") })
	require.NoError(t, server.Start(t.Context()))
	sending.Wait()
	r.requireEffects("1", "2")
	require.Zero(t, r.Count("outbox_parked"))
}

func TestALostConnectionCostsNoAttemptUnlessItKeepsHappening(t *testing.T) {
	r := newRig(t)
	tries := map[string]int{}
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 1}), func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		label := string(msg.Payload)
		cut := func(when ...string) {
			if slices.Contains(when, fmt.Sprint(label, " ", tries[label])) {
				r.Exec("SELECT pg_terminate_backend($1, 10000)", tx.Conn().PgConn().PID())
			}
		}
		tries[label]++
		cut("in the handler 1", "always 1", "always 2")
		defer cut("at commit 1")
		return apply(ctx, tx, msg)
	})
	f.send(t, labelled("k", "in the handler"), labelled("k", "at commit"), labelled("k", "always"))
	r.requireEffects("in the handler", "at commit")
	require.Equal(t, "always", string(r.deadLetters(1)[0].PayloadBinary))
}

// Each process gets every message, as from two brokers during a cut-over, and a third of the tries fail.
func TestProcessesThatRaceAndFailKeepEachKeysOrder(t *testing.T) {
	const keys, perKey = 4, 40
	r := newRig(t)
	var all []*message.Message
	for n := range keys * perKey {
		all = append(all, labelled(fmt.Sprint(n%keys), fmt.Sprint(n%keys, " ", n/keys)))
	}
	var processes sync.WaitGroup
	for seed := range uint64(3) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, 0))
		f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 1000, MaxRetryBackoff: 5 * time.Millisecond}), applyThen(func(string) error {
			mu.Lock()
			defer mu.Unlock()
			return map[int]error{0: errFailed}[random.IntN(3)]
		}))
		processes.Go(func() { f.send(t, all...) })
	}
	processes.Wait()
	r.WaitForCount(0, "outbox_parked")
	for key := range keys {
		var want []string
		for n := range perKey {
			want = append(want, fmt.Sprint(key, " ", n))
		}
		require.Equal(t, want, testenv.Column[string](r.Database, "SELECT label FROM effects WHERE label LIKE $1 ORDER BY n", fmt.Sprint(key, " %")))
	}
	require.Contains(t, r.log.Logged(), "the handler failed")
}

func TestAParkedMessageInAnOutageOrInHandHoldsUpNoOtherKeyOrReplica(t *testing.T) {
	r := newRig(t)
	var mended atomic.Bool
	var slowCalls atomic.Int32
	release := make(chan struct{})
	handle := applyThen(func(label string) error {
		switch {
		case !mended.Load():
			return errFailed
		case label == "outage":
			return inbox.Outage(errFailed)
		case label == "slow":
			slowCalls.Add(1)
			<-release
		}
		return nil
	})
	config := inbox.Config{RetryBackoff: time.Hour}
	f, _ := consume(t, r.inbox(config), handle)
	f.send(t, labelled("a", "outage"), labelled("b", "slow"), labelled("c", "healthy"))
	mended.Store(true)
	defer close(release)
	r.Exec("UPDATE outbox_parked SET due_at = now() - interval '1 hour' + sequence * interval '1 s'")
	testenv.WaitFor(t, "the slow handler", func() bool { return slowCalls.Load() == 1 })
	consume(t, r.inbox(config), handle)
	r.requireEffects("healthy")
}
