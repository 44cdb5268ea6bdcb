package store_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// These tests are of what is particular to PostgreSQL in a relay's session. Package drivertest has the rest.

const everyShard = ^driver.Shards(0)

var roomy = driver.Limits{Events: 1000, Bytes: 1 << 20}

func join(t *testing.T, events *store.Store) driver.Session {
	t.Helper()
	session, err := events.Source().Join(t.Context(), driver.Member{Name: t.Name(), Lease: time.Hour})
	require.NoError(t, err)
	return session
}

func renew(t *testing.T, session driver.Session) driver.Share {
	t.Helper()
	share, err := session.Renew(t.Context())
	require.NoError(t, err)
	return share
}

func scan(t *testing.T, session driver.Session, selection driver.Scan) driver.Page {
	t.Helper()
	page, err := session.Scan(t.Context(), selection)
	require.NoError(t, err)
	return page
}

func scanAll(t *testing.T, session driver.Session) driver.Page {
	t.Helper()
	return scan(t, session, driver.Scan{Limits: roomy, Shards: everyShard, Except: true})
}

func labels(page driver.Page) (types []string) {
	for _, record := range page.Records {
		types = append(types, record.Type)
	}
	return types
}

func dueKeys(t *testing.T, session driver.Session) []driver.HeldKey {
	t.Helper()
	keys, err := session.DueKeys(t.Context(), everyShard, nil, 100)
	require.NoError(t, err)
	return keys
}

func kill(t *testing.T, session driver.Session, record driver.Record) error {
	t.Helper()
	_, err := session.Hold(t.Context(), []driver.Hold{{
		Key: record.Key, Failure: &driver.Failure{Event: record.Ref, Reason: "bad", SpendsAttempt: true, Dead: true},
	}})
	return err
}

// floorsFor returns the highest floor of scans made over several samples of the horizon.
func floorsFor(t *testing.T, session driver.Session) (highest int64) {
	t.Helper()
	for began := time.Now(); time.Since(began) < 400*time.Millisecond; {
		highest = max(highest, scanAll(t, session).Floor)
	}
	return highest
}

func TestTheFloorWaitsForOpenWritersOnly(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	reaches := func(floor int64) {
		testenv.WaitFor(t, "the floor", func() bool { return scanAll(t, session).Floor == floor })
	}
	require.Zero(t, floorsFor(t, session), "a fresh sequence has drawn nothing")

	_, err := db.Begin().Exec(t.Context(), "CREATE TABLE unrelated AS SELECT 1")
	require.NoError(t, err)
	slow := db.Open(testenv.Event("t", "a", "1"))
	db.Commit(testenv.Event("t", "b", "2"))
	require.Zero(t, floorsFor(t, session))

	_, err = slow.Exec(t.Context(), "SET LOCAL outbox.notify = off; PREPARE TRANSACTION '"+db.Name+"'")
	require.NoError(t, err)
	require.Zero(t, floorsFor(t, session), "a prepared transaction is still open")
	later := db.Open(testenv.Event("t", "c", "3"))
	db.Exec("COMMIT PREPARED '" + db.Name + "'")
	require.Less(t, floorsFor(t, session), int64(3))

	require.NoError(t, later.Rollback(t.Context()))
	reaches(3)
	require.Equal(t, []string{"1", "2"}, labels(scanAll(t, session)))
}

func TestTheFloorFollowsUnbrokenNumbersAtOnceWhoeverIsOpen(t *testing.T) {
	db := testenv.NewDatabase(t)
	_, err := db.Begin().Exec(t.Context(), "LOCK outbox_events IN ROW EXCLUSIVE MODE") // No sample can settle anything.
	require.NoError(t, err)
	session := join(t, db.Store)
	db.Commit(testenv.Event("t", "k", "1"), testenv.Event("t", "k", "2"))
	slow := db.Open(testenv.Event("t", "slow", "3"))
	db.Commit(testenv.Event("t", "k", "4"))
	require.EqualValues(t, 2, floorsFor(t, session))

	require.NoError(t, slow.Commit(t.Context()))
	page := scan(t, session, driver.Scan{Limits: driver.Limits{Events: 9, Bytes: 999, Skip: []int64{4}}, Shards: everyShard, Floor: 2, Except: true})
	require.Equal(t, []string{"3"}, labels(page))
	require.EqualValues(t, 4, page.Floor)
}

func TestTheFloorStaysBelowNumbersThatAreYetToBeDrawn(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec(`INSERT INTO outbox_events (sequence, aggregate_id, event_type, payload) OVERRIDING SYSTEM VALUE VALUES (1, 'k', 'restored', '{}')`)
	page := scanAll(t, join(t, db.Store))
	require.Equal(t, []string{"restored"}, labels(page))
	require.Zero(t, page.Floor)
}

func TestAScanTellsOfAGapThatOpenedSinceTheLast(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	require.False(t, scanAll(t, session).More)
	db.Exec("SELECT setval('outbox_sequence', 9000000000)")
	db.Commit(testenv.Event("t", "k", "beyond"))
	require.True(t, scanAll(t, session).More)
}

func TestARowThatIsUpdatedWhileItMovesReachesHistoryAsUpdated(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "e"))
	record := scanAll(t, join(t, db.Store)).Records[0]
	// The trigger stops the move after it has taken its snapshot, for as long as the operator's transaction is open.
	db.Exec(`CREATE FUNCTION await_operator() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
		AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE TRIGGER await_operator BEFORE INSERT ON outbox_history EXECUTE FUNCTION await_operator()`)
	operator := db.Begin()
	_, err := operator.Exec(t.Context(), "SELECT pg_advisory_xact_lock(1); UPDATE outbox_events SET attempts = 7")
	require.NoError(t, err)
	moved := make(chan error)
	go func() { moved <- db.Store.Source().Acknowledge(t.Context(), []driver.Ref{record.Ref}, true) }()
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")
	require.NoError(t, operator.Commit(t.Context()))
	require.NoError(t, <-moved)
	require.Equal(t, 1, db.Count("outbox_log WHERE status = 'published' AND attempts = 7"))
}

func TestEventsAreMovedThoughTheTableIsRewrittenMeanwhile(t *testing.T) {
	db := testenv.NewDatabase(t)
	relay := newStore(t, db.URL, store.Config{})
	db.Commit(testenv.Event("t", "k", "prepares the statements"), testenv.Event("t", "k", "e"))
	records := scanAll(t, join(t, relay)).Records
	require.NoError(t, relay.Source().Acknowledge(t.Context(), []driver.Ref{records[0].Ref}, true))
	operator := db.Begin()
	_, err := operator.Exec(t.Context(), "ALTER TABLE outbox_events ADD noise float8 DEFAULT random()")
	require.NoError(t, err)
	moved := make(chan error)
	go func() { moved <- relay.Source().Acknowledge(t.Context(), []driver.Ref{records[1].Ref}, true) }()
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'")
	require.NoError(t, operator.Commit(t.Context()))
	require.NoError(t, <-moved)
	require.Equal(t, 2, db.Count("outbox_log WHERE status = 'published'"))
}

func TestTheTableIsSearchedUpToEveryFloorThatALogsReaderIsGiven(t *testing.T) {
	db := testenv.NewDatabase(t)
	session, err := db.Store.Source().(*postgres.Driver).JoinForWAL(t.Context(), driver.Member{Name: t.Name(), Lease: time.Hour})
	require.NoError(t, err)
	db.Commit(testenv.Event("t", "k", "not decoded"))
	require.EqualValues(t, 1, scanAll(t, session).Floor)
	confirmation, err := session.Confirm(t.Context(), driver.Scan{Limits: roomy, Shards: everyShard, Topics: []string{"t"}},
		postgres.Decoded{Through: driver.EndOfTable, SearchUnsettled: true})
	require.NoError(t, err)
	require.True(t, confirmation.Incomplete)
}

func TestScanStepsOverAHugeGapAndALongBacklog(t *testing.T) {
	testenv.Slow(t)
	db := testenv.NewDatabase(t)
	db.Exec("SELECT setval('outbox_sequence', 9000000000)")
	db.Fill("paused", "k", 10, 120_000)
	db.Commit(testenv.Event("live", "k", "found"))
	session := join(t, db.Store)
	selection := driver.Scan{Limits: roomy, Shards: everyShard, Topics: []string{"paused"}, Except: true}
	for range 2 {
		page := scan(t, session, selection)
		require.Empty(t, page.Records)
		require.True(t, page.More)
		selection.Floor = page.Floor
	}
	require.Equal(t, []string{"found"}, labels(scan(t, session, selection)))
}

func TestAHoldHidesItsKeyUntilReleased(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "bad", "1"), testenv.Event("t", "bad", "2"), testenv.Event("t", "bad", "3"), testenv.Event("u", "bad", "4"))
	session := join(t, db.Store)
	first := scanAll(t, session).Records[0]
	require.NoError(t, kill(t, session, first))
	require.Equal(t, []string{"4"}, labels(scanAll(t, session)))
	require.Empty(t, dueKeys(t, session))
	require.Equal(t, 1, db.Count("outbox_log WHERE status = 'dead' AND attempts = 1 AND last_error = 'bad'"))

	// A former owner got it through after all.
	require.NoError(t, db.Store.Source().Acknowledge(t.Context(), []driver.Ref{first.Ref}, true))
	due := dueKeys(t, session)
	page, err := session.ScanKeys(t.Context(), driver.KeyScan{Limits: roomy, Keys: due, Floors: []int64{0}, PerKey: 5})
	require.NoError(t, err)
	require.Equal(t, []string{"2", "3"}, labels(page))

	db.Exec("UPDATE outbox_holds SET due_at = clock_timestamp()")
	require.NoError(t, session.Release(t.Context(), due))
	require.Equal(t, 1, db.Count("outbox_holds"), "a hold that has changed stays")
	require.NoError(t, session.Release(t.Context(), dueKeys(t, session)))
	require.Equal(t, []string{"2", "3", "4"}, labels(scanAll(t, session)))
}

func TestAKeyIsNotHeldForADeadLetterThatHasGone(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	db.Commit(testenv.Event("t", "early", "e"), testenv.Event("t", "truncated", "e"))
	records := scanAll(t, session).Records
	db.Exec("DELETE FROM outbox_events WHERE aggregate_id = 'early'")
	require.NoError(t, kill(t, session, records[0]))
	require.NoError(t, kill(t, session, records[1]))
	require.Len(t, dueKeys(t, session), 1)
	db.Exec("TRUNCATE outbox_events")
	require.Len(t, dueKeys(t, session), 2)
}

func TestAnExpiredSessionCanNeitherReadNorWrite(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "e"), testenv.Event("t", "busy", "e"))
	old := join(t, db.Store)
	renew(t, old)
	records := scanAll(t, old).Records
	_, err := old.Hold(t.Context(), []driver.Hold{{Key: records[1].Key}})
	require.NoError(t, err)
	due := dueKeys(t, old)
	db.Exec("UPDATE outbox_relays SET expires_at = now() - interval '1 second'")
	successor := join(t, db.Store)
	require.Equal(t, everyShard, renew(t, successor).Owned)
	require.NoError(t, successor.Leave(t.Context()))

	_, err = old.Renew(t.Context())
	require.ErrorIs(t, err, driver.ErrLeaseLost)
	_, err = old.Scan(t.Context(), driver.Scan{Limits: roomy, Shards: everyShard, Except: true})
	require.ErrorIs(t, err, driver.ErrLeaseLost)
	require.ErrorIs(t, kill(t, old, records[0]), driver.ErrLeaseLost)
	require.ErrorIs(t, old.Release(t.Context(), due), driver.ErrLeaseLost)
	require.Equal(t, []string{"busy"}, testenv.Column[string](db, "SELECT aggregate_id FROM outbox_holds"))
	require.Zero(t, db.Count("outbox_events WHERE attempts > 0"))
	require.Zero(t, db.Count("outbox_leases"))
}

func TestASessionEndsWhenTheSequenceIsReset(t *testing.T) {
	for _, reset := range []string{
		"TRUNCATE outbox_events RESTART IDENTITY; SELECT setval('outbox_sequence', 50)",
		"SELECT setval('outbox_sequence', 1)",
	} {
		db := testenv.NewDatabase(t)
		db.Fill("t", "k", 1, 5)
		session := join(t, db.Store)
		db.Exec(reset)
		var err error
		testenv.WaitFor(t, "the session to end", func() bool {
			_, err = session.Scan(t.Context(), driver.Scan{Limits: roomy, Shards: everyShard, Except: true})
			return err != nil
		})
		require.ErrorIs(t, err, driver.ErrLeaseLost)
	}
}

func TestASessionWithoutTriggersStrandsNoKey(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	db.Commit(testenv.Event("t", "deleted", "e"), testenv.Event("t", "truncated", "e"))
	for _, record := range scanAll(t, session).Records {
		require.NoError(t, kill(t, session, record))
	}
	const withoutTriggers = "SET LOCAL session_replication_role = replica; "
	db.Exec(withoutTriggers + "DELETE FROM outbox_events WHERE aggregate_id = 'deleted'; UPDATE outbox_events SET payload = '1'")
	require.Len(t, dueKeys(t, session), 1)
	require.Equal(t, 1, db.Count("outbox_events WHERE edited"))
	db.Exec(withoutTriggers + "TRUNCATE outbox_events")
	require.Len(t, dueKeys(t, session), 2)
}

func TestTheFloorPassesALongWriterAndIsRewoundWhenThatEnds(t *testing.T) {
	for _, prepared := range []bool{false, true} {
		db := testenv.NewDatabase(t)
		db.Commit(testenv.Event("t", "k", "1"), testenv.Event("t", "k", "2"))
		session := join(t, db.Store)
		slow := db.Open(testenv.Event("t", "slow", "3"))
		db.Exec("SELECT setval('outbox_sequence', 5000000)")
		require.NoError(t, db.Store.Enqueue(t.Context(), slow, testenv.Event("t", "slow", "last")))
		if prepared {
			_, err := slow.Exec(t.Context(), "SET LOCAL outbox.notify = off; PREPARE TRANSACTION '"+db.Name+"'")
			require.NoError(t, err)
		}
		require.EqualValues(t, 5_000_001, floorsFor(t, session))

		if prepared {
			db.Exec("COMMIT PREPARED '" + db.Name + "'")
		} else {
			require.NoError(t, slow.Commit(t.Context()))
		}
		// This read would see the writer's last event without its first.
		page := scan(t, session, driver.Scan{Limits: roomy, Shards: everyShard, Except: true, Floor: 5_000_000})
		require.Empty(t, page.Records)
		require.Equal(t, new(int64(2)), page.RewindTo)
		require.Equal(t, []string{"3"}, labels(scan(t, session, driver.Scan{Limits: roomy, Shards: everyShard, Except: true, Floor: 2})))
	}
}

func TestScansMakeProgressThoughALongWriterEndsDuringEach(t *testing.T) {
	db := testenv.NewDatabase(t)
	session := join(t, db.Store)
	selection, found := driver.Scan{Limits: roomy, Shards: everyShard, Except: true}, map[string]bool{}
	open := db.Open(testenv.Event("t", "k", "0"))
	for round := 1; round <= 20; round++ {
		db.Exec("SELECT setval('outbox_sequence', $1)", round*60_000) // So many numbers make any open writer a long one.
		next := db.Open(testenv.Event("t", "k", strconv.Itoa(round)))
		require.NoError(t, open.Commit(t.Context()))
		open = next
		if round == 1 {
			testenv.WaitFor(t, "the floor to pass the writer", func() bool { return scanAll(t, session).Floor > 60_000 })
			continue
		}
		page := scan(t, session, selection)
		require.NotNil(t, page.RewindTo)
		selection.Floor = min(max(selection.Floor, page.Floor), *page.RewindTo)
		for _, label := range labels(page) {
			found[label] = true
		}
	}
	require.Greater(t, len(found), 15)
}
