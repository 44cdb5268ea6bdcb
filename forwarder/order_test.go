package forwarder_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// keepBusy sends events through for long enough that a floor could have moved several times.
func keepBusy(t *testing.T, db *testenv.Database, broker *scriptedBroker) {
	t.Helper()
	for began := time.Now(); time.Since(began) < 500*time.Millisecond; {
		name := testenv.Name()
		db.Commit(event("busy", name, name))
		broker.waitFor(t, name)
	}
}

func TestALateCommitArrivesAndARolledBackGapDelaysNothing(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{})
	late, doomed := db.Open(event("t", "a", "late")), db.Open(event("t", "c", "doomed"))
	db.Commit(event("t", "b", "prompt"))
	broker.waitFor(t, "prompt")
	keepBusy(t, db, broker)
	require.NoError(t, doomed.Rollback(t.Context()))
	db.Commit(event("t", "c", "after the gap"))
	broker.waitFor(t, "after the gap")
	require.NoError(t, late.Commit(t.Context()))
	broker.waitFor(t, "late")
	require.NotContains(t, broker.labels(), "doomed")
}

func TestALateCommitDuringABatchGoesBeforeItsSuccessor(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{})
	reached, release := broker.stall(t, "in flight")
	older := db.Open(event("t", "a", "older"))
	db.Commit(event("t", "b", "in flight"))
	<-reached
	keepBusy(t, db, broker)
	require.NoError(t, older.Commit(t.Context()))
	db.Commit(event("t", "a", "newer"))
	release()
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, db.Count("outbox_log"))
}

func TestWritersThatWriteElsewhereFirstStayInOrder(t *testing.T) {
	testenv.Slow(t)
	db, broker, _ := running(t, forwarder.Config{})
	start(t, db.Store, broker, forwarder.Config{})
	db.Exec(`CREATE TABLE audit (n integer); CREATE TABLE accounts AS SELECT id, 0 AS version FROM generate_series(0, 19) id`)
	const writers, each = 8, 250
	var group errgroup.Group
	for writer := range uint64(writers) {
		random := rand.New(rand.NewPCG(writer, 0))
		group.Go(func() error {
			for range each {
				if err := pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error { return bump(t.Context(), db, tx, random.IntN(20)) }); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	db.WaitUntilDrained()
	versions := map[string]int{}
	for _, m := range broker.messages() {
		versions[m.Key]++
		require.Equal(t, strconv.Itoa(versions[m.Key]), label(m), "account %s", m.Key)
	}
	require.Len(t, broker.messages(), writers*each)
}

// bump gets its transaction id before it gets the account's lock, so ids are not in commit order.
func bump(ctx context.Context, db *testenv.Database, tx pgx.Tx, account int) error {
	if _, err := tx.Exec(ctx, "INSERT INTO audit VALUES (1)"); err != nil {
		return err
	}
	var version string
	if err := tx.QueryRow(ctx, "UPDATE accounts SET version = version + 1 WHERE id = $1 RETURNING version::text", account).Scan(&version); err != nil {
		return err
	}
	return db.Store.Enqueue(ctx, tx, event("account", strconv.Itoa(account), version))
}

func TestAnUnrelatedOpenTransactionStallsNothing(t *testing.T) {
	testenv.Slow(t)
	db, broker, _ := running(t, forwarder.Config{})
	db.Exec("CREATE TABLE audit (n integer)")
	open := db.Begin()
	_, err := open.Exec(t.Context(), "INSERT INTO audit VALUES (1)")
	require.NoError(t, err)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for second := range 21 {
		db.Commit(event("t", "k", strconv.Itoa(second)))
		broker.waitFor(t, strconv.Itoa(second))
		<-tick.C
	}
	require.NoError(t, open.Commit(t.Context()))
	require.Len(t, broker.labels(), 21)
}

func TestOneTransactionsEventsKeepTheirOrderThoughTimesTie(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{})
	var want []string
	var events []outbox.Event
	for i := range 100 {
		want, events = append(want, strconv.Itoa(i)), append(events, event("t", "k", strconv.Itoa(i)))
	}
	tx := db.Open(events...)
	_, err := tx.Exec(t.Context(), "UPDATE outbox_events SET created_at = now() WHERE sequence % 2 = 0; UPDATE outbox_events SET created_at = now() WHERE sequence % 2 = 1")
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	db.WaitUntilDrained()
	require.Equal(t, want, broker.labels())
}

func TestAHotKeyDoesNotCrowdOthersOut(t *testing.T) {
	testenv.Slow(t)
	db, broker, _ := running(t, forwarder.Config{})
	reached, release := broker.stall(t, "first")
	db.Commit(event("t", "hot0", "first"))
	<-reached
	db.Fill("t", "hot", 1, 12_000)
	db.Commit(event("t", "cold", "cold"))
	broker.waitFor(t, "cold")
	release()
	db.WaitUntilDrained()
	db.WaitForCount(0, "outbox_holds")
	broker.requireOnceInOrder(t, 12_002)
}

func TestRelaysJoinAndLeaveUnderLoadWithoutDuplicates(t *testing.T) {
	config := forwarder.Config{LeaseDuration: 5 * time.Second}
	db, broker, first := running(t, config)
	writing, stopWriting := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() error {
		for writing.Err() == nil {
			if _, err := db.Pool.Exec(t.Context(), `INSERT INTO outbox_events (aggregate_id, event_type, payload)
				SELECT n::text, 'e', '{}' FROM generate_series(1, 100) n, pg_sleep(0.02)`); err != nil {
				return err
			}
		}
		return nil
	})
	spreadOver := func(want string) {
		testenv.WaitFor(t, "shares of "+want, func() bool {
			return fmt.Sprint(testenv.Column[int](db, "SELECT count(*) FROM outbox_leases GROUP BY relay ORDER BY 1")) == want
		})
	}
	spreadOver("[64]")
	second := start(t, db.Store, broker, config)
	spreadOver("[32 32]")
	start(t, db.Store, broker, config)
	spreadOver("[21 21 22]")
	first.stop()
	require.Equal(t, 2, db.Count("outbox_relays"), "a clean stop hands over without waiting for the lease")
	spreadOver("[32 32]")
	second.stop()
	spreadOver("[64]")
	stopWriting()
	require.NoError(t, writer.Wait())
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, db.Count("outbox_log"))
}

func TestAFormerOwnersVerdictIsIgnored(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	reached, resume := make(chan struct{}), make(chan struct{})
	frozen := intercept(db.Store, func(method string, call func() error) error {
		if method == "Hold" {
			close(reached)
			<-resume
		}
		return call()
	})
	former := start(t, frozen, &scriptedBroker{script: failing("first", transports.ErrRejected)}, forwarder.Config{LeaseDuration: time.Second})
	db.Commit(event("t", "k", "first"), event("t", "k", "second"))
	<-reached
	successor := &scriptedBroker{}
	sending, finish := successor.stall(t, "first")
	start(t, db.Store, successor, forwarder.Config{})
	<-sending
	close(resume)
	former.stop()
	require.Zero(t, db.Count("outbox_events WHERE attempts > 0"))
	require.Zero(t, db.Count("outbox_holds"))
	finish()
	db.WaitUntilDrained()
	require.Equal(t, []string{"first", "second"}, successor.labels())
}
