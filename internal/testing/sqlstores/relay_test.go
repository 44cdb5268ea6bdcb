package sqlstores

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

var withAndWithoutTriggers = append([]databases.Kind{databases.PlainMySQL}, all...)

func TestFailuresHoldOnlyTheirKeyOrTopicUntilTheyAreMended(t *testing.T) {
	on(t, withAndWithoutTriggers, func(t *testing.T, db *databases.Database) {
		b := &broker{}
		b.refuse(map[string]error{"bad": transports.ErrRejected, "paused": transports.ErrTopicRefused})
		db.Commit(testenv.Event("t", "retried", "bad"), testenv.Event("t", "deleted", "bad"), testenv.Event("t", "deleted", "behind"),
			testenv.Event("paused", "k", "of the topic"), testenv.Event("t", "free", "free"))
		const longQueue = 300 // It takes several reads of the key.
		var queue []outbox.Event
		for i := range longQueue {
			queue = append(queue, testenv.Event("t", "retried", fmt.Sprint(i)))
		}
		db.Commit(queue...)
		b.relay(t, db.Store, forwarder.Config{})
		awaitCount(t, db, 2, "outbox_log WHERE status = 'dead'")
		require.Equal(t, []string{"free"}, typesOf(b.await(t, 1)))

		db.Exec("DELETE FROM outbox_events WHERE aggregate_id = 'deleted' AND event_type = 'bad'")
		require.Equal(t, "behind", typesOf(b.await(t, 2))[1])
		b.refuse(nil)
		require.Equal(t, "of the topic", typesOf(b.await(t, 3))[2])
		retried, err := db.Store.RetryDead(t.Context(), store.Filter{All: true})
		require.NoError(t, err)
		require.EqualValues(t, 1, retried)
		sent := typesOf(b.await(t, 4+longQueue))
		require.Equal(t, "bad", sent[3])
		for i, eventType := range sent[4:] {
			require.Equal(t, fmt.Sprint(i), eventType)
		}
		awaitCount(t, db, 0, "outbox_holds")
	})
}

func TestAWeightedTopicPassesABacklogAndHistoryIsPruned(t *testing.T) {
	on(t, withAndWithoutTriggers, func(t *testing.T, db *databases.Database) {
		const thousands = 12
		fill(db, "bulk", thousands)
		db.Commit(testenv.Event("urgent", "k", "urgent"))
		b := &broker{}
		b.relay(t, db.Store, forwarder.Config{Retention: time.Second, Topics: map[string]forwarder.TopicConfig{"urgent": {Weight: 1}}})
		require.Less(t, slices.Index(typesOf(b.await(t, thousands*1000+1)), "urgent"), thousands*1000/2)
		awaitCount(t, db, 0, "outbox_log")
	})
}

func TestAnEnqueueWakesTheRelayOfItsOwnStore(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		b := &broker{}
		b.relay(t, db.Store, forwarder.Config{PollInterval: time.Hour})
		for i := range 3 {
			db.Commit(testenv.Event("t", "k", "e"))
			b.await(t, i+1)
		}
	})
}

func TestAnOpenWriterHoldsUpNeitherAcknowledgementsNorOperators(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		later := testenv.Event("t", "open", "later")
		later.Schedule.Name = "open"
		require.NoError(t, db.Store.EnqueueSQL(t.Context(), db.Begin(), testenv.Event("t", "open", "open"), later))
		due := testenv.Event("t", "k", "due")
		due.Schedule.Name = "due"
		db.Commit(testenv.Event("t", "a", "e"), testenv.Event("t", "b", "bad"), testenv.Event("t", "c", "bad"), due)
		b := &broker{refusals: map[string]error{"bad": transports.ErrRejected}}
		b.relay(t, db.Store, forwarder.Config{})
		awaitCount(t, db, 2, "outbox_history")
		awaitCount(t, db, 2, "outbox_events WHERE dead_at IS NOT NULL")
		b.refuse(nil)
		_, retryErr := db.Store.RetryDead(t.Context(), store.Filter{AggregateID: "b"})
		_, discardErr := db.Store.DiscardDead(t.Context(), store.Filter{AggregateID: "c"})
		require.NoError(t, errors.Join(retryErr, discardErr))
		awaitCount(t, db, 4, "outbox_history")
	})
}

// A statement that walked the table would lock the other half's rows, and a relay that was stopping
// would leave those to be sent again.
func TestTwoAcknowledgementsAtOnceLockOnlyTheirOwnRows(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		for range 5 {
			fill(db, "t", 2)
			refs, err := sqlstore.Rows(t.Context(), sqlstore.ConnOn(db.DB), "SELECT sequence, id FROM outbox_events ORDER BY sequence % 2",
				func(ref *driver.Ref) []any { return []any{&ref.Sequence, &ref.ID} })
			require.NoError(t, err)
			var halves errgroup.Group
			for half := range slices.Chunk(refs, len(refs)/2) {
				halves.Go(func() error { return driver.Of(db.Store).Acknowledge(t.Context(), half, true) })
			}
			require.NoError(t, halves.Wait())
			require.Zero(t, db.Count("outbox_events"))
		}
	})
}

func TestDueEventsGoPastAWholeBatchThatIsBeingCancelled(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		events := make([]outbox.Event, 1002)
		for i := range events {
			events[i] = testenv.Event("t", "k", "e")
			events[i].Schedule = outbox.Schedule{At: time.Unix(1, 0), Name: fmt.Sprint(i)}
		}
		db.Commit(events...)
		cancelling := db.Begin()
		for _, event := range events[:1001] {
			_, err := db.Store.CancelSQL(t.Context(), cancelling, event.Schedule.Name)
			require.NoError(t, err)
		}
		_, err := driver.Of(db.Store).EnqueueDue(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, db.Count("outbox_events"))
	})
}

func TestAScanIsBoundedAndJumpsAGapAndAHugeBacklogIsEstimated(t *testing.T) {
	testenv.Slow(t)
	on(t, []databases.Kind{databases.MariaDB, databases.MattnSQLite}, func(t *testing.T, db *databases.Database) {
		const gap, thousands = 1_000_000_000_000, 210
		db.Exec(fmt.Sprintf("INSERT INTO outbox_events (sequence, aggregate_id, event_type, payload) VALUES (%d, 'k', 'gone', '{}')", gap),
			"DELETE FROM outbox_events")
		fill(db, "paused", thousands)
		db.Commit(testenv.Event("t", "k", "wanted"))
		session, scan := join(t, db.Store), scanFromHead()
		scan.Topics = []string{"paused"}
		var found []int
		for more := true; more; {
			page, err := session.Scan(t.Context(), scan)
			require.NoError(t, err)
			found, scan.Floor, more = append(found, len(page.Records)), page.Floor, page.More
		}
		require.Contains(t, [][]int{{0, 0, 1}, {0, 0, 1, 0}}, found)

		status, err := db.Store.Status(t.Context())
		require.NoError(t, err)
		require.True(t, status.Topics[0].Estimated)
		require.InEpsilon(t, thousands*1000, status.Topics[0].Pending, 0.05)
	})
}

// awaitFloor scans until the floor has passed a sequence.
func awaitFloor(t *testing.T, session driver.Session, sequence int64) {
	t.Helper()
	testenv.WaitFor(t, "the floor", func() bool {
		page, err := session.Scan(t.Context(), scanFromHead())
		require.NoError(t, err)
		return page.Floor >= sequence
	})
}

func TestTheFloorStopsWhenTheTriggerGoesAndSurvivesTheLossOfTheGates(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		db.Exec("TRUNCATE outbox_gates")
		db.Commit(testenv.Event("t", "k", "1"))
		session := join(t, db.Store)
		awaitFloor(t, session, 1)

		db.Exec("DROP TRIGGER outbox_gate")
		open := db.Begin()
		require.NoError(t, db.Store.EnqueueSQL(t.Context(), open, testenv.Event("t", "late", "2")))
		db.Commit(testenv.Event("t", "k", "3"))
		// Nothing can be awaited to prove that the floor stays, so it is given time to move.
		for began := time.Now(); time.Since(began) < 500*time.Millisecond; {
			page, err := session.Scan(t.Context(), scanFromHead())
			require.NoError(t, err)
			require.EqualValues(t, 1, page.Floor)
		}
		require.NoError(t, errors.Join(open.Commit(), db.Store.Migrate(t.Context())))
		awaitFloor(t, session, 3)
	})
}

func awaitLeaseLost(t *testing.T, session driver.Session) {
	t.Helper()
	testenv.WaitFor(t, "the session to end", func() bool {
		_, err := session.Scan(t.Context(), scanFromHead())
		return errors.Is(err, driver.ErrLeaseLost)
	})
}

func TestASessionEndsWhenSequencesStartAgain(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		db.Commit(testenv.Event("t", "k", "1"), testenv.Event("t", "k", "2"))
		session := join(t, db.Store)
		awaitFloor(t, session, 2)
		db.Exec(map[string]string{"mysql": "TRUNCATE outbox_events", "sqlite": "DELETE FROM sqlite_sequence"}[db.Dialect])
		awaitLeaseLost(t, session)
	})
}

func TestASessionEndsWithItsServerAndARelayOutlastsAReadOnlySpell(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, mysqltest.StartMariaDB)
	db := databases.OnMySQL(server, mysqltest.Plain).New(t)
	session := join(t, db.Store)
	testenv.WaitFor(t, "a second of uptime", func() bool { // Its start is known to the second.
		return db.Count("information_schema.global_status WHERE variable_name = 'UPTIME' AND variable_value > 1") == 1
	})
	server.Kill()
	require.NoError(t, server.Start(t.Context()))
	awaitLeaseLost(t, session)
	require.NoError(t, session.Leave(t.Context()))

	db.Commit(testenv.Event("t", "k", "e"))
	require.NoError(t, server.Exec(t.Context(), "SET GLOBAL read_only = ON"))
	log, b := &testenv.Log{}, &broker{}
	b.relay(t, db.Store, forwarder.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
	testenv.WaitFor(t, "the cure", func() bool { return strings.Contains(log.Logged(), "connect to the primary") })
	require.Contains(t, problems(t, db.Store)["primary"], "read_only is ON")
	require.NoError(t, server.Exec(t.Context(), "SET GLOBAL read_only = OFF"))
	b.await(t, 1)
}

func TestAFrozenTransactionLosesItsLocksAndOthersLeaveTheirConnectionAsItCame(t *testing.T) {
	testenv.Slow(t)
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		d := driver.Of(db.Store).(interface {
			Transact(context.Context, func(sqlstore.Conn) error) error
		})
		const tryLock = "SELECT slot FROM outbox_key_locks WHERE slot = 1 FOR UPDATE SKIP LOCKED"
		require.Error(t, d.Transact(t.Context(), func(c sqlstore.Conn) error {
			require.NoError(t, c.Exec(t.Context(), tryLock))
			require.Empty(t, db.Strings(tryLock))
			testenv.WaitFor(t, "the lock to be freed", func() bool { return len(db.Strings(tryLock)) == 1 })
			return nil
		}))

		db.DB.SetMaxOpenConns(1)
		db.Exec("SET SESSION wait_timeout = 1234")
		awaitFloor(t, join(t, db.Store), 0)
		require.Equal(t, []string{"1234"}, db.Strings("SELECT @@wait_timeout"))
	})
}
