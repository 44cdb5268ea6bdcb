package integration

import (
	"database/sql"
	"encoding/json"
	"testing"
	"time"

	"github.com/google/uuid"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// A writer enqueues on one kind of transaction, and commits or rolls back.
type writer func(events *store.Store, commit bool, batch ...outbox.Event)

func pgxWriter(t *testing.T, url string) writer {
	t.Helper()
	pool := testenv.Pool(t, url)
	return func(events *store.Store, commit bool, batch ...outbox.Event) {
		tx, err := pool.Begin(t.Context())
		require.NoError(t, err)
		defer tx.Rollback(t.Context())
		require.NoError(t, events.Enqueue(t.Context(), tx, batch...))
		if commit {
			require.NoError(t, tx.Commit(t.Context()))
		}
	}
}

func sqlWriter(t *testing.T, driver, url string) writer {
	t.Helper()
	pool, err := sql.Open(driver, url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return func(events *store.Store, commit bool, batch ...outbox.Event) {
		tx, err := pool.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer tx.Rollback()
		require.NoError(t, events.EnqueueSQL(t.Context(), tx, batch...))
		if commit {
			require.NoError(t, tx.Commit())
		}
	}
}

func TestEnqueueKeepsEveryByteInEveryMode(t *testing.T) {
	db := testenv.NewDatabase(t)
	pooled := testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name)
	writers := map[string]writer{"lib/pq": sqlWriter(t, "postgres", db.URL)}
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		writers["pgx "+mode] = pgxWriter(t, db.URL+"&default_query_exec_mode="+mode)
		writers["sql "+mode] = sqlWriter(t, "pgx", db.URL+"&default_query_exec_mode="+mode)
		if mode != "cache_statement" { // That one cannot run any query through this pooler.
			writers["pooled "+mode] = pgxWriter(t, pooled+"&default_query_exec_mode="+mode)
		}
	}
	locking, err := store.New(db.Pool, store.Config{LockKeys: true})
	require.NoError(t, err)
	for name, write := range writers {
		for _, events := range []*store.Store{db.Store, locking} {
			write(events, false, testenv.AwkwardEvents...)
			write(events, true)
			write(events, true, testenv.AwkwardEvents...)
			requireAwkwardEvents(t, db, name+", together")
			for _, event := range testenv.AwkwardEvents {
				write(events, true, event)
			}
			requireAwkwardEvents(t, db, name+", singly")
		}
	}
}

func requireAwkwardEvents(t *testing.T, db *testenv.Database, how string) {
	t.Helper()
	session, err := db.Store.Source().Join(t.Context(), driver.Member{Name: t.Name(), Lease: time.Hour})
	require.NoError(t, err)
	page, err := session.Scan(t.Context(), driver.Scan{Limits: driver.Limits{Events: 1000, Bytes: 1 << 20}, Shards: ^driver.Shards(0), Except: true})
	require.NoError(t, err)
	records := page.Records
	require.Len(t, records, len(testenv.AwkwardEvents), how)
	for i, want := range testenv.AwkwardEvents {
		record := records[i]
		got := outbox.Event{
			ID: record.ID, AggregateType: record.AggregateType, AggregateID: record.AggregateID, Type: record.Type, Topic: record.Topic,
			Payload: record.Payload, ContentType: record.ContentType, SchemaVersion: record.SchemaVersion,
		}
		if record.Headers != nil {
			require.NoError(t, json.Unmarshal(record.Headers, &got.Headers))
		}
		if want.ID == uuid.Nil {
			require.EqualValues(t, 7, record.ID.Version())
			want.ID = record.ID
		}
		if want.ContentType == "" {
			want.ContentType = outbox.ContentTypeJSON
		}
		want.Topic, want.SchemaVersion = want.Destination(), max(want.SchemaVersion, 1)
		require.Equal(t, want, got, how)
	}
	require.NoError(t, session.Leave(t.Context()))
	db.Exec("DELETE FROM outbox_events")
}

func TestAnotherDriverIsNamed(t *testing.T) {
	pool, err := sql.Open("postgres", testenv.NewDatabase(t).URL)
	require.NoError(t, err)
	defer pool.Close()
	events, err := store.NewSQL(pool, store.Config{})
	require.NoError(t, err)
	require.ErrorContains(t, events.Migrate(t.Context()), `*pq.conn; open the database with the "pgx" driver`)
}
