package store_test

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

type countingTx struct {
	pgx.Tx
	statements atomic.Int32
}

func (tx *countingTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	tx.statements.Add(1)
	return tx.Tx.Exec(ctx, sql, args...)
}

func TestAnyNumberOfEventsIsOneStatementInOrder(t *testing.T) {
	testenv.Slow(t)
	db := testenv.NewDatabase(t)
	events := make([]outbox.Event, 70_000) // More than a statement may have parameters.
	for i := range events {
		events[i] = testenv.Event("t", strconv.Itoa(i%2000), strconv.Itoa(i))
	}
	tx := &countingTx{Tx: db.Begin()}
	require.NoError(t, newStore(t, db.URL, store.Config{LockKeys: true}).Enqueue(t.Context(), tx, events...))
	require.LessOrEqual(t, db.Count("pg_locks WHERE locktype = 'advisory' AND pid = $1", tx.Conn().PgConn().PID()), 1024)
	require.NoError(t, tx.Commit(t.Context()))
	require.EqualValues(t, 1, tx.statements.Load())
	require.Equal(t, len(events), db.Count("outbox_events WHERE sequence = event_type::integer + 1"))
}

func TestARefusalLeavesTheTransactionUsable(t *testing.T) {
	db := testenv.NewDatabase(t)
	good, id := testenv.Event("t", "k", "good"), uuid.New()
	sized := func(bytes int) outbox.Event {
		return outbox.Event{AggregateID: "k", Type: "sized", ContentType: "text/plain", Payload: make([]byte, bytes)}
	}
	withID, largest := good, sized(store.DefaultMaxPayloadBytes)
	withID.ID = id
	tooMuch := make([]outbox.Event, 300)
	for i := range tooMuch {
		tooMuch[i] = largest
	}
	tx := db.Begin()
	for want, events := range map[string][]outbox.Event{
		"events[1]: outbox: invalid event: Type is required": {good, testenv.Event("t", "k", "")},
		"is 1000001 bytes long; the limit is 1000000":        {sized(store.DefaultMaxPayloadBytes + 1)},
		"appears twice":            {withID, good, withID},
		"enqueue in several calls": tooMuch,
	} {
		err := db.Store.Enqueue(t.Context(), tx, events...)
		require.ErrorIs(t, err, outbox.ErrInvalidEvent)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, db.Store.Enqueue(t.Context(), tx, withID, largest))
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, 2, db.Count("outbox_events"))
	require.ErrorIs(t, db.Store.Enqueue(t.Context(), db.Begin(), withID), outbox.ErrDuplicateID)
}

func TestOnlyAnOpenTransactionWillDo(t *testing.T) {
	db := testenv.NewDatabase(t)
	ctx, event := t.Context(), testenv.Event("t", "k", "e")
	ended := db.Begin()
	require.NoError(t, ended.Commit(ctx))
	pool, err := sql.Open("pgx", db.URL)
	require.NoError(t, err)
	defer pool.Close()
	endedSQL, err := pool.BeginTx(ctx, nil)
	require.NoError(t, err)
	require.NoError(t, endedSQL.Rollback())

	require.ErrorIs(t, db.Store.Enqueue(ctx, nil, event), outbox.ErrNotTransaction)
	require.ErrorIs(t, db.Store.Enqueue(ctx, ended, event), outbox.ErrNotTransaction)
	require.ErrorIs(t, db.Store.EnqueueSQL(ctx, (*sql.Tx)(nil), event), outbox.ErrNotTransaction)
	require.ErrorIs(t, db.Store.EnqueueSQL(ctx, endedSQL, event), outbox.ErrNotTransaction)
	require.NotImplements(t, (*store.SQLTx)(nil), pool)
	require.NotImplements(t, (*pgx.Tx)(nil), db.Pool)
	require.Zero(t, db.Count("outbox_events"))
}

func TestTheKeyLockIsTakenBeforeTheSequenceIsDrawn(t *testing.T) {
	db := testenv.NewDatabase(t)
	locking := newStore(t, db.URL, store.Config{LockKeys: true})
	for _, waiting := range [][]outbox.Event{
		{testenv.Event("t", "k", "third")},
		{testenv.Event("t", "other", "third"), testenv.Event("t", "k", "third")},
	} {
		first, second := db.Begin(), db.Begin()
		require.NoError(t, locking.Enqueue(t.Context(), first, testenv.Event("t", "k", "first")))
		done := make(chan error)
		go func() { done <- locking.Enqueue(t.Context(), second, waiting...) }()
		db.WaitForCount(1, "pg_locks WHERE NOT granted AND pid = $1", second.Conn().PgConn().PID())
		require.NoError(t, locking.Enqueue(t.Context(), first, testenv.Event("t", "k", "second")))
		require.NoError(t, first.Commit(t.Context()))
		require.NoError(t, <-done)
		require.NoError(t, second.Commit(t.Context()))
		require.Equal(t, []string{"first", "second", "third"},
			testenv.Column[string](db, "SELECT event_type FROM outbox_events ORDER BY sequence LIMIT 3"))
		db.Exec("DELETE FROM outbox_events")
	}
}

func TestEnqueueCarriesTheTraceContext(t *testing.T) {
	db := testenv.NewDatabase(t)
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	var oversized []string
	for i := range 8 {
		oversized = append(oversized, "v"+strconv.Itoa(i)+"="+strings.Repeat("x", 200))
	}
	tx := db.Begin()
	for _, state := range []string{"vendor=1", strings.Join(oversized, ",")} {
		ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": parent, "tracestate": state})
		require.NoError(t, db.Store.Enqueue(ctx, tx, testenv.Event("t", "k", "e")))
	}
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, []string{parent + "vendor=1", parent},
		testenv.Column[string](db, "SELECT concat(traceparent, tracestate) FROM outbox_events ORDER BY sequence"))
}

func TestPlainSQLGetsTheDefaults(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec(`INSERT INTO outbox_events (id, aggregate_type, aggregate_id, event_type, payload) VALUES (gen_random_uuid(), 'order', '1', 'a', '{}')`)
	db.Exec(`INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('1', 'b', '{}')`)
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload_binary, headers) VALUES ('raw', '1', 'c', '\x00ff', 'null')`)
	records := scanAll(t, join(t, db.Store)).Records
	require.Equal(t, []string{"order", "events", "raw"}, []string{records[0].Topic, records[1].Topic, records[2].Topic})
	require.Equal(t, "application/octet-stream", records[2].ContentType)
	id := records[1].ID
	require.EqualValues(t, 7, id.Version())
	require.Equal(t, uuid.RFC4122, id.Variant())
	require.WithinDuration(t, records[1].CreatedAt, time.Unix(id.Time().UnixTime()), 10*time.Second)
	require.Equal(t, 3, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0 AND last_error IS NULL AND published_at IS NULL"))
}

func TestPlainSQLIsCheckedWithoutQuotingThePayload(t *testing.T) {
	db := testenv.NewDatabase(t)
	refusals := map[[2]string]string{
		{"aggregate_id", "NULL"}:                                   "aggregate_id must have",
		{"event_type", "''"}:                                       "event_type must have",
		{"topic", "repeat('x', 256)"}:                              "255 bytes",
		{"id", "NULL"}:                                             "leave them out",
		{"created_at", "to_timestamp(1700000000000)"}:              "years 1 to 9999",
		{"schema_version", "0"}:                                    "1 or more",
		{"tracestate", "repeat('x', 1025)"}:                        "1024 bytes",
		{"payload_binary", `'\x00'`}:                               "exactly one",
		{"payload", "NULL"}:                                        "exactly one",
		{"payload", "to_json(repeat('x', 16777215))"}:              "over 16 MiB",
		{"headers", `'["a"]'`}:                                     "object of strings",
		{"headers", `'{"a": 1}'`}:                                  "object of strings",
		{"headers", `'{"": "a"}'`}:                                 "names of 1 to 255",
		{"headers", "jsonb_build_object('a', repeat('x', 16384))"}: "16384 bytes",
	}
	for _, name := range []string{
		outbox.HeaderID, outbox.HeaderEventType, outbox.HeaderAggregateType, outbox.HeaderAggregateID, outbox.HeaderOccurredAt,
		outbox.HeaderSequence, outbox.HeaderSchemaVersion, outbox.HeaderContentType, outbox.HeaderTraceParent, outbox.HeaderTraceState,
		"_watermill_message_uuid",
	} {
		refusals[[2]string{"headers", `'{"` + strings.ToUpper(name) + `": "a"}'`}] = "sets itself"
	}
	for spoiled, want := range refusals {
		row := map[string]string{"aggregate_id": "'1'", "event_type": "'e'", "payload": `'"s3cret"'`}
		row[spoiled[0]] = spoiled[1]
		var columns, values []string
		for column, value := range row {
			columns, values = append(columns, column), append(values, value)
		}
		_, err := db.Pool.Exec(t.Context(), "INSERT INTO outbox_events ("+strings.Join(columns, ",")+") VALUES ("+strings.Join(values, ",")+")")
		var refusal *pgconn.PgError
		require.ErrorAs(t, err, &refusal, spoiled)
		require.Contains(t, refusal.Message, want)
		require.NotContains(t, refusal.Message+refusal.Detail, "s3cret")
	}
}

func TestAPendingEventsKeyCannotChange(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "e"))
	for _, column := range []string{"topic", "aggregate_type", "aggregate_id"} {
		_, err := db.Pool.Exec(t.Context(), "UPDATE outbox_events SET "+column+" = 'other'")
		require.ErrorContains(t, err, "delete the row and insert a new one")
	}
	db.Exec(`UPDATE outbox_events SET payload = '{"mended": true}'`)
}

func TestEveryRowGetsItsTopicAndSize(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(outbox.Event{AggregateType: "order", AggregateID: "go", Type: "e", Payload: []byte(`"123"`)})
	db.Commit(outbox.Event{AggregateID: "go", Type: "e", Payload: []byte{0}, ContentType: "image/png"}, testenv.Event("t", "go", "e"))
	db.Exec(`INSERT INTO outbox_events (checked_size, topic, aggregate_type, aggregate_id, event_type, payload) VALUES (0, '', 'order', 'sql', 'e', '1')`)
	db.Exec(`SET LOCAL session_replication_role = replica;
		INSERT INTO outbox_events (aggregate_id, event_type, payload_binary) VALUES ('fixture', 'e', 'abc')`)
	db.Exec(`UPDATE outbox_events SET payload = '"longer"' WHERE aggregate_id = 'sql'`)
	require.Equal(t, []string{"order 7", "events 3", "t 4", "order 11", "events 10"},
		testenv.Column[string](db, "SELECT topic || ' ' || checked_size FROM outbox_events ORDER BY sequence"))
}
