package store_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func scheduled(schedule outbox.Schedule) outbox.Event {
	event := testenv.Event("t", "k", "e")
	event.Schedule = schedule
	return event
}

func TestAWriterSchedulesAndCancelsInEveryExecMode(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.NewDatabase(t)
	_, url := db.Role(store.DutyWriter)
	var awkward []outbox.Event
	for _, event := range testenv.AwkwardEvents {
		event.Schedule.After = time.Hour
		awkward = append(awkward, event)
	}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		pool := testenv.Pool(t, url+"&default_query_exec_mode="+mode)
		require.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			named := scheduled(outbox.Schedule{At: time.Now().Add(time.Hour), Name: mode})
			require.NoError(t, db.Store.Enqueue(ctx, tx, append(awkward, named)...))
			require.NoError(t, db.Store.Enqueue(ctx, tx, named))
			inTime, err := db.Store.Cancel(ctx, tx, mode)
			require.True(t, inTime)
			return err
		}))
		stored, err := db.Store.Events(ctx, store.Query{Status: store.Scheduled, WithPayloads: true})
		require.NoError(t, err)
		require.Len(t, stored, len(awkward))
		for i, want := range awkward {
			got := stored[i].Event()
			require.Equal(t, []string{want.AggregateID, want.Type, string(want.Payload)}, []string{got.AggregateID, got.Type, string(got.Payload)})
			require.Equal(t, want.Headers, got.Headers)
		}
		cancelled, err := db.StoreAs(store.DutyOperator, store.Config{}).CancelScheduled(ctx, store.Filter{All: true})
		require.NoError(t, err)
		require.EqualValues(t, len(awkward), cancelled)
	}
}

func TestABadScheduleOrNameLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.NewDatabase(t)
	tx := db.Begin()
	for want, schedule := range map[string]outbox.Schedule{
		"keep one":          {At: time.Now(), After: time.Second},
		"in milliseconds":   {At: time.Unix(time.Now().UnixMilli(), 0)},
		"the limit is 1024": {Name: strings.Repeat("n", 1025)},
		"NUL":               {Name: "a\x00"},
	} {
		err := db.Store.Enqueue(ctx, tx, scheduled(schedule))
		require.ErrorIs(t, err, outbox.ErrInvalidEvent)
		require.ErrorContains(t, err, want)
	}
	for _, name := range []string{"", "a\x00", "\xff"} {
		_, err := db.Store.Cancel(ctx, tx, name)
		require.ErrorIs(t, err, outbox.ErrInvalidEvent)
	}
	require.NoError(t, tx.Commit(ctx))
	_, err := db.Store.Cancel(ctx, tx, "a")
	require.ErrorIs(t, err, outbox.ErrNotTransaction)
	_, err = db.Store.CancelSQL(ctx, (*sql.Tx)(nil), "a")
	require.ErrorIs(t, err, outbox.ErrNotTransaction)
	_, err = db.Store.CancelScheduled(ctx, store.Filter{})
	require.ErrorContains(t, err, "set All")
}

func TestASQLWritersScheduledRowIsCheckedWhenWritten(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.NewDatabase(t)
	insert := func(columns, values string) string {
		return `INSERT INTO outbox_scheduled (aggregate_id, event_type, payload, ` + columns + `) VALUES ('k', 'e', '"secret"', ` + values + `)`
	}
	db.Exec(insert("name, deliver_at, created_at, aggregate_type", "'a', now(), '2001-02-03Z', 'order'"))
	for want, statement := range map[string]string{
		"deliver_at is required": insert("name", "'b'"),
		"in milliseconds":        insert("deliver_at", "'infinity'"),
		"name may have":          insert("deliver_at, name", "now(), repeat('n', 1025)"),
		"sets itself":            insert("deliver_at, headers, checked_size", `now(), '{"id": "x"}', 1`),
		"exactly one of":         "UPDATE outbox_scheduled SET payload = NULL",
		"outbox_scheduled_name":  insert("name, deliver_at", "'a', now()"),
	} {
		_, err := db.Pool.Exec(ctx, statement)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
	_, err := driver.Of(db.StoreAs(store.DutyRelay, store.Config{})).EnqueueDue(ctx)
	require.NoError(t, err)
	require.Equal(t, 1, db.Count("outbox_events WHERE topic = 'order' AND created_at = '2001-02-03Z' AND checked_size > 0"))
}

func TestManyScheduledEventsAreSampled(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	db := testenv.NewDatabase(t)
	db.Exec(`ALTER TABLE outbox_scheduled DISABLE TRIGGER USER;
		INSERT INTO outbox_scheduled (id, deliver_at, topic, aggregate_id, event_type, payload)
		SELECT lpad(to_hex(n), 32, '0')::uuid, now() + (n - 10.5) * interval '1 hour', 't', 'k', 'e', '1' FROM generate_series(1, 260000) n`)
	status, err := db.Store.Status(t.Context())
	require.NoError(t, err)
	require.True(t, status.Scheduled.Estimated)
	require.InEpsilon(t, 260_000, status.Scheduled.Waiting, 0.1)
	require.EqualValues(t, 10, status.Scheduled.Overdue)
}

func TestABulkCancelMissesNothingWhenAnEventIsPostponedMeanwhile(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.NewDatabase(t)
	db.Exec(`INSERT INTO outbox_scheduled (name, deliver_at, aggregate_id, event_type, payload)
	         SELECT n, now() + n * interval '1 hour', 'k', 'e', '1' FROM generate_series(1, 2500) n`)
	postponing := db.Begin()
	_, err := postponing.Exec(ctx, "UPDATE outbox_scheduled SET deliver_at = '2999-01-01' WHERE name = '1'")
	require.NoError(t, err)
	cancelled := make(chan int64)
	go func() {
		count, _ := db.Store.CancelScheduled(ctx, store.Filter{All: true}) // An error shows in the count.
		cancelled <- count
	}()
	db.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	require.NoError(t, postponing.Commit(ctx))
	require.EqualValues(t, 2500, <-cancelled)
}
