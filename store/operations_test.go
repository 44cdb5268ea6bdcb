package store_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// publishAll moves what is pending to history, newest first so that history's own order is no help.
func publishAll(t *testing.T, db *testenv.Database) {
	t.Helper()
	rows, err := db.Pool.Query(t.Context(), "SELECT sequence, id FROM outbox_events WHERE dead_at IS NULL ORDER BY 1 DESC")
	require.NoError(t, err)
	var refs []driver.Ref
	for rows.Next() {
		refs = append(refs, driver.Ref{})
		require.NoError(t, rows.Scan(&refs[len(refs)-1].Sequence, &refs[len(refs)-1].ID))
	}
	require.NoError(t, rows.Err())
	for _, half := range [][]driver.Ref{refs[:len(refs)/2], refs[len(refs)/2:]} {
		require.NoError(t, db.Store.Source().Acknowledge(t.Context(), half, true))
	}
}

func lookUp(t *testing.T, db *testenv.Database, query store.Query) string {
	t.Helper()
	events, err := db.Store.Events(t.Context(), query)
	require.NoError(t, err)
	var found []string
	for _, event := range events {
		require.Equal(t, query.WithPayloads, event.Payload != "")
		found = append(found, event.Type+":"+string(event.Status))
	}
	return strings.Join(found, " ")
}

func TestEventsAreFoundWhereverTheyAre(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("a", "x", "1"), testenv.Event("b", "y", "2"))
	publishAll(t, db)
	db.Commit(testenv.Event("a", "x", "3"), testenv.Event("a", "y", "4"), testenv.Event("b", "x", "5"))
	db.Exec("UPDATE outbox_events SET dead_at = now() WHERE event_type IN ('3', '4')")
	db.Exec("UPDATE outbox_history SET created_at = now() - interval '2 hours' WHERE event_type = '1'")
	discarded, err := db.Store.DiscardDead(t.Context(), store.Filter{AggregateID: "y"})
	require.NoError(t, err)
	require.EqualValues(t, 1, discarded)
	id := testenv.Value[uuid.UUID](db, "SELECT id FROM outbox_log WHERE event_type = '2'")
	hourAgo := time.Now().Add(-time.Hour)

	for want, query := range map[string]store.Query{
		"1:published 2:published 3:dead 4:discarded 5:pending": {},
		"2:published":                    {Filter: store.Filter{IDs: []uuid.UUID{id, uuid.New()}}, WithPayloads: true},
		"1:published 3:dead 4:discarded": {Filter: store.Filter{Topic: "a"}},
		"1:published 3:dead 5:pending":   {Filter: store.Filter{AggregateID: "x"}},
		"5:pending":                      {Filter: store.Filter{Type: "5"}},
		"1:published":                    {Filter: store.Filter{OlderThan: time.Hour}},
		"2:published 3:dead":             {Filter: store.Filter{Since: hourAgo}, Limit: 2},
		"4:discarded 5:pending":          {Limit: 2},
		"4:discarded":                    {Status: store.Discarded},
		"":                               {Filter: store.Filter{Topic: "' OR true --{where}?", Until: hourAgo}},
	} {
		require.Equal(t, want, lookUp(t, db, query))
	}
	for want, query := range map[string]store.Query{
		`status "lost" is unknown`: {Status: "lost"},
		"use 1 to 100000":          {Limit: store.MaxQueryLimit + 1},
		"time range is empty":      {Filter: store.Filter{Since: time.Now(), Until: hourAgo}},
	} {
		_, err := db.Store.Events(t.Context(), query)
		require.ErrorContains(t, err, want)
	}
}

func TestDeadLettersAreChangedInBulkAndNothingElseIs(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Fill("retried", "k", 700, 2500)
	db.Fill("discarded", "k", 700, 2500)
	db.Exec("UPDATE outbox_events SET dead_at = now(), attempts = 10, last_error = 'bad'")
	db.Fill("discarded", "pending", 1, 1)
	for topic, change := range map[string]func(context.Context, store.Filter) (int64, error){
		"retried": db.Store.RetryDead, "discarded": db.Store.DiscardDead,
	} {
		for _, step := range []func(context.Context, store.Filter) (int64, error){db.Store.CountDead, change} {
			changed, err := step(t.Context(), store.Filter{Topic: topic})
			require.NoError(t, err)
			require.EqualValues(t, 2500, changed)
		}
	}
	require.Equal(t, 2500, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0 AND last_error = 'bad'"))
	require.Equal(t, 2500, db.Count("outbox_log WHERE status = 'discarded' AND attempts = 10 AND published_at IS NULL"))
	require.Equal(t, 1, db.Count("outbox_events WHERE topic = 'discarded'"))
	require.Equal(t, 700, db.Count("outbox_holds WHERE due_at <= now()"))
}

func TestRetryingOneDeadLetterDoesNotFreeAKeyHeldByAnother(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "passed"), testenv.Event("t", "k", "holding"))
	session := join(t, db.Store)
	require.NoError(t, kill(t, session, scanAll(t, session).Records[1]))
	db.Exec("UPDATE outbox_events SET dead_at = now()")
	for due, label := range []string{"passed", "holding"} {
		_, err := db.Store.RetryDead(t.Context(), store.Filter{Type: label})
		require.NoError(t, err)
		require.Len(t, dueKeys(t, session), due)
	}
}

func TestReplayQueuesTheSameEventsInOrder(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Fill("t", "k", 10, 2500)
	db.Commit(testenv.Event("other", "k", "e"), testenv.Event("t", "k", "given up"))
	db.Exec("UPDATE outbox_events SET dead_at = now() WHERE event_type = 'given up'")
	_, err := db.Store.DiscardDead(t.Context(), store.Filter{All: true})
	require.NoError(t, err)
	publishAll(t, db)

	var progress []int
	options := store.ReplayOptions{Filter: store.Filter{Topic: "t"}, DryRun: true, Progress: func(done, _ int) { progress = append(progress, done) }}
	replay := func(matched, queued int) {
		t.Helper()
		result, err := db.Store.Replay(t.Context(), options)
		require.NoError(t, err)
		require.Equal(t, store.ReplayResult{Matched: matched, Queued: queued}, result)
	}
	replay(2500, 0)
	require.Zero(t, db.Count("outbox_events"))
	options.DryRun = false
	replay(2500, 2500)
	require.Equal(t, []int{0, 1000, 2000, 2500}, progress)
	const content = "SELECT concat_ws(' ', id, created_at, aggregate_id, payload) FROM "
	require.Equal(t, testenv.Column[string](db, content+"outbox_history WHERE event_type = 'filled' ORDER BY sequence"),
		testenv.Column[string](db, content+"outbox_events ORDER BY sequence"))
	_, err = db.Store.Replay(t.Context(), options)
	require.ErrorContains(t, err, "earlier replay")

	publishAll(t, db)
	require.Equal(t, 2500, db.Count("outbox_log WHERE status = 'replayed' AND sequence <= 2500"))
	replay(2500, 2500)
	options.Discarded = true
	replay(1, 1)

	// The discarded event has now been published, lately, though it was enqueued long ago.
	publishAll(t, db)
	db.Exec("UPDATE outbox_history SET created_at = '2020-01-01', finished_at = finished_at - interval '1 year' WHERE event_type <> 'given up' OR discarded")
	options = store.ReplayOptions{Filter: store.Filter{PublishedSince: time.Now().Add(-time.Hour)}}
	replay(1, 1)
}

func fillHistory(db *testenv.Database, events int, age string) {
	db.Exec(`INSERT INTO outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, aggregate_id, event_type, topic, payload)
		SELECT n, gen_random_uuid(), now() - interval '1 year', now() - $2::interval - n / 5000 * interval '1 ms', 1, 0, n, 'old', 't', '{}'
		FROM generate_series(1, $1::integer) n`, events, age)
}

func TestMassExpiryUnderTrafficWithTwoCleanersAndALockedRow(t *testing.T) {
	db := testenv.NewDatabase(t)
	const expired = 60_000
	fillHistory(db, expired, "25 hours")
	fillHistory(db, 10, "23 hours")
	db.Exec(`INSERT INTO outbox_events (aggregate_id, event_type, payload, created_at, dead_at)
	         VALUES ('k', 'ancient', '{}', '2001-01-01', NULL), ('k', 'ancient', '{}', '2001-01-01', '2001-01-01')`)
	db.Exec(`CREATE TABLE steps (size bigint);
		CREATE FUNCTION note_step() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO steps SELECT count(*) FROM gone; RETURN NULL; END';
		CREATE TRIGGER note_step AFTER DELETE ON outbox_history REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note_step()`)
	locker := db.Begin()
	_, err := locker.Exec(t.Context(), "SELECT FROM outbox_history ORDER BY finished_at LIMIT 1 FOR UPDATE")
	require.NoError(t, err)

	var cleaners errgroup.Group
	var results [2]store.PruneResult
	for i := range results {
		cleaners.Go(func() (err error) {
			results[i], err = db.Store.Prune(t.Context(), store.PruneOptions{OlderThan: 24 * time.Hour})
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- cleaners.Wait() }()
	written := 0
	for ; written == 0 || len(done) == 0; written++ {
		// Any wait for a lock fails the write.
		db.Exec(`SET LOCAL lock_timeout = 1; SET LOCAL outbox.notify = off; INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'new', '{}')`)
	}
	require.NoError(t, <-done)
	require.EqualValues(t, expired-1, results[0].Pruned+results[1].Pruned)
	require.LessOrEqual(t, testenv.Value[int](db, "SELECT max(size) FROM steps"), 2000)
	require.Equal(t, 11, db.Count("outbox_history"))
	require.Equal(t, 2+written, db.Count("outbox_events"))

	for _, want := range []int64{1, 0} {
		result, err := db.Store.Prune(t.Context(), store.PruneOptions{OlderThan: 24 * time.Hour})
		require.NoError(t, err)
		require.Equal(t, want, result.Remaining)
		_ = locker.Rollback(t.Context())
	}
}

// smallDisk takes only so much, and keeps only what has been synced.
type smallDisk struct {
	room            int
	written, synced bytes.Buffer
}

func (d *smallDisk) Write(data []byte) (int, error) {
	if d.room -= len(data); d.room < 0 {
		return 0, errors.New("disk full")
	}
	return d.written.Write(data)
}

func (d *smallDisk) Sync() error {
	_, err := d.written.WriteTo(&d.synced)
	return err
}

func TestNothingIsPrunedBeforeItIsExported(t *testing.T) {
	db := testenv.NewDatabase(t)
	fillHistory(db, 5000, "1 hour")
	disk := &smallDisk{room: 1 << 20}
	result, err := db.Store.Prune(t.Context(), store.PruneOptions{OlderThan: time.Minute, Export: disk})
	require.ErrorContains(t, err, "disk full")
	require.Positive(t, result.Pruned)
	require.EqualValues(t, result.Pruned, strings.Count(disk.synced.String(), "\n"))
	require.EqualValues(t, 5000-result.Pruned, db.Count("outbox_history"))
}

func TestAnExportKeepsEveryByte(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.AwkwardEvents...)
	publishAll(t, db)
	var export bytes.Buffer
	result, err := db.Store.Prune(t.Context(), store.PruneOptions{OlderThan: time.Microsecond, Export: &export, DryRun: true})
	require.NoError(t, err)
	require.EqualValues(t, len(testenv.AwkwardEvents), result.Remaining)
	_, err = db.Store.Prune(t.Context(), store.PruneOptions{OlderThan: time.Microsecond, Export: &export})
	require.NoError(t, err)
	require.Equal(t, len(testenv.AwkwardEvents), strings.Count(export.String(), "\n"))
	for line := range bytes.Lines(export.Bytes()) {
		var stored store.StoredEvent
		require.NoError(t, json.Unmarshal(line, &stored))
		want, got := testenv.AwkwardEvents[stored.Sequence-1], stored.Event()
		require.Equal(t, []any{want.Payload, want.Headers, want.AggregateID}, []any{got.Payload, got.Headers, got.AggregateID})
	}
	require.Zero(t, db.Count("outbox_history"))
}

func TestStatusSamplesAHugeBacklogAndStillSeesASmallOne(t *testing.T) {
	testenv.Slow(t)
	db := testenv.NewDatabase(t)
	db.Fill("huge", "k", 100, 200_000)
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, created_at)
	         SELECT 'small', 'k', 'e', '{}', now() - n * interval '1 hour' FROM generate_series(3, 1, -1) n`)
	status, err := db.Store.Status(t.Context())
	require.NoError(t, err)
	huge, small := status.Topics[0], status.Topics[1]
	require.True(t, huge.Estimated)
	require.InEpsilon(t, 200_000, huge.Pending, 0.15)
	require.False(t, small.Estimated)
	require.EqualValues(t, 3, small.Pending)
	require.InEpsilon(t, 3*3600, small.OldestAgeSeconds, 0.01)
	require.Equal(t, 64, status.UnownedShards)
}

func TestAValidatorRefusesTheCallAndLeavesTheTransactionUsable(t *testing.T) {
	db := testenv.NewDatabase(t)
	errForbidden := errors.New("forbidden")
	events := newStore(t, db.URL, store.Config{Validators: []outbox.Validator{func(e outbox.Event) error {
		if e.Type == "bad" {
			return errForbidden
		}
		return nil
	}}})
	tx := db.Begin()
	err := events.Enqueue(t.Context(), tx, testenv.Event("t", "k", "good"), testenv.Event("t", "k", "bad"))
	require.ErrorIs(t, err, errForbidden)
	require.ErrorIs(t, err, outbox.ErrInvalidEvent)
	require.NoError(t, events.Enqueue(t.Context(), tx, testenv.Event("t", "k", "good")))
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, 1, db.Count("outbox_events"))
}

func TestAFailingEventCanBeDiscardedOrRetriedByID(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "a", "stuck"), testenv.Event("t", "b", "stuck"), testenv.Event("t", "a", "behind"))
	session := join(t, db.Store)
	records := scanAll(t, session).Records
	for _, record := range records[:2] {
		_, err := session.Hold(t.Context(), []driver.Hold{{Key: record.Key, Failure: &driver.Failure{Event: record.Ref, Reason: "cut", RetryIn: time.Hour}}})
		require.NoError(t, err)
	}
	require.Equal(t, "stuck:pending stuck:pending", lookUp(t, db, store.Query{Failing: true}))
	for i, change := range []func(context.Context, store.Filter) (int64, error){db.Store.DiscardDead, db.Store.RetryDead} {
		for _, step := range []func(context.Context, store.Filter) (int64, error){db.Store.CountDead, change} {
			for want, filter := range []store.Filter{{Topic: "t"}, {IDs: []uuid.UUID{records[i].ID, records[2].ID}}} {
				changed, err := step(t.Context(), filter)
				require.NoError(t, err)
				require.EqualValues(t, want, changed)
			}
		}
	}
	require.Equal(t, "stuck:discarded stuck:pending behind:pending", lookUp(t, db, store.Query{}))
	require.Len(t, dueKeys(t, session), 2)
}

func TestEveryTableWorksUnderAPublicationOfAllTables(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec("CREATE PUBLICATION warehouse FOR ALL TABLES")
	for _, table := range testenv.Column[string](db, "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'") {
		db.Exec("DELETE FROM " + table)
	}
}

func TestAChangeOfDeadLettersOutlastsADeadlockAndRefusesAnEmptyList(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Fill("t", "k", 2, 2)
	db.Exec(`UPDATE outbox_events SET dead_at = now(); CREATE SEQUENCE tries;
		CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NEW; END $$;
		CREATE TRIGGER lose BEFORE INSERT ON outbox_holds FOR EACH ROW EXECUTE FUNCTION lose()`)
	_, err := db.Store.DiscardDead(t.Context(), store.Filter{IDs: []uuid.UUID{}})
	require.ErrorContains(t, err, "list of ids is empty")
	retried, err := db.Store.RetryDead(t.Context(), store.Filter{All: true})
	require.NoError(t, err)
	require.EqualValues(t, 2, retried)
}
