package store_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// handMade creates a table whose rows lie in the reverse of their order. One in ten is published.
func handMade(db *testenv.Database, name string, rows int) store.ImportOptions {
	db.Exec("CREATE TABLE " + name + ` (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_type text, aggregate_id text, event_type text,
	                                    payload text, created_at timestamptz DEFAULT now(), published_at timestamptz)`)
	db.Exec("INSERT INTO "+name+` SELECT md5(n::text)::uuid, 'order', n % 7, 'e', n, '2020-01-01'::timestamptz + n * interval '1 s',
	                                     CASE WHEN n % 10 = 0 THEN now() END FROM generate_series($1::integer, 1, -1) n`, rows)
	return store.ImportOptions{Table: name, PendingColumn: "published_at"}
}

func requireImported(t *testing.T, db *testenv.Database, last int) {
	t.Helper()
	require.Equal(t, testenv.Column[int](db, "SELECT n FROM generate_series(1, $1::integer) n WHERE n % 10 > 0", last),
		testenv.Column[int](db, `SELECT payload::text::integer FROM outbox_events WHERE id = md5(payload::text)::uuid
			AND created_at = '2020-01-01'::timestamptz + payload::text::integer * interval '1 s' ORDER BY sequence`))
}

func importRows(t *testing.T, db *testenv.Database, options store.ImportOptions) store.ImportResult {
	t.Helper()
	result, err := db.Store.Import(t.Context(), options)
	require.NoError(t, err)
	return result
}

func TestAnInterruptedImportCarriesOnInOrder(t *testing.T) {
	db := testenv.NewDatabase(t)
	options := handMade(db, "outbox", 3000)
	options.DryRun = true
	require.Equal(t, 2700, importRows(t, db, options).Matched)
	require.Zero(t, db.Count("outbox_events"))

	ctx, interrupt := context.WithCancel(t.Context())
	options.DryRun, options.Progress = false, func(int, int) { interrupt() }
	result, err := db.Store.Import(ctx, options)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []int{1000, 1000, 2000}, []int{result.Moved, db.Count("outbox_events"), db.Count("outbox")})

	// A row that changes after it was listed keeps its turn.
	options.Progress = func(int, int) { db.Exec("UPDATE outbox SET event_type = 'changed' WHERE payload = '2501'") }
	require.Equal(t, 1700, importRows(t, db, options).Moved)
	require.Zero(t, importRows(t, db, options).Matched)
	requireImported(t, db, 3000)
	require.Equal(t, 300, db.Count("outbox WHERE published_at IS NOT NULL"))
}

func TestAnImportStopsAtABadRowAndNamesIt(t *testing.T) {
	db := testenv.NewDatabase(t)
	options := handMade(db, "outbox", 50)
	db.Exec("UPDATE outbox SET payload = 'secret' WHERE payload = '25'")
	_, err := db.Store.Import(t.Context(), options)
	require.ErrorContains(t, err, testenv.Value[string](db, "SELECT md5('25')::uuid::text"))
	require.NotContains(t, err.Error(), "secret")
	requireImported(t, db, 24)
	db.Exec("UPDATE outbox SET payload = '25' WHERE payload = 'secret'")
	importRows(t, db, options)
	requireImported(t, db, 50)
}

func TestImportByStatusWithAMappingAndAwkwardNames(t *testing.T) {
	db := testenv.NewDatabase(t)
	const table = `"Old ""App"""."public.outbox_x; --"`
	db.Exec(`CREATE SCHEMA "Old ""App"""; CREATE TYPE state AS ENUM ('PENDING', 'Failed', 'SENT');
		CREATE TABLE ` + table + ` ("ID" bigint, "Order $1" integer, kind text, body bytea, status state, "100%s" text, headers jsonb, note text);
		INSERT INTO ` + table + ` VALUES (10, 7, 'paid', '\x00ff', 'Failed', NULL, NULL, ''), (8, 7, 'old', '', 'SENT', NULL, NULL, ''),
			(9, 7, 'placed', 'x', 'PENDING', 'acme', '{"id": "theirs", "retries": 3, "content-type": "text/plain"}', '')`)
	options := store.ImportOptions{
		Table: table, PendingColumn: "status", PendingValues: []string{"pending", "FAILED"},
		Columns: map[string]string{"aggregate_id": "order $1", "event_type": "kind", "payload_binary": "body", "header.tenant": "100%s"},
	}
	_, err := db.Store.Import(t.Context(), options)
	require.ErrorContains(t, err, `["note"] would be lost`)
	options.Ignore = []string{"note"}
	require.Equal(t, 2, importRows(t, db, options).Moved)
	require.Equal(t, []string{
		`7 placed \x78 text/plain {"tenant": "acme", "retries": "3", "imported_id": "9"}`,
		`7 paid \x00ff {"imported_id": "10"}`,
	}, testenv.Column[string](db, `SELECT concat_ws(' ', aggregate_id, event_type, payload_binary, content_type, headers - 'imported_from')
		FROM outbox_events ORDER BY sequence`))
}

func TestImportFromDebeziumsLayoutGoesByTheOrderOfWriting(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec("CREATE TABLE outboxevent (id uuid PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload jsonb)")
	const insert = "INSERT INTO outboxevent VALUES (md5($1)::uuid, 'order', '1', $1, $2::text::jsonb)"
	db.Exec(insert, "gone", "{}")
	db.Exec(insert, "first", `{"a": 1}`)
	db.Exec("DELETE FROM outboxevent WHERE type = 'gone'")
	db.Exec("VACUUM outboxevent") // The next row takes the free place, before the first.
	db.Exec(insert, "second", nil)
	require.Equal(t, "the order of writing", importRows(t, db, store.ImportOptions{Table: "outboxevent", All: true}).OrderBy)
	require.Equal(t, []string{`order 1 first {"a": 1}`, "order 1 second null"}, testenv.Column[string](db,
		"SELECT concat_ws(' ', aggregate_type, aggregate_id, event_type, payload) FROM outbox_events WHERE id = md5(event_type)::uuid ORDER BY sequence"))
}

func TestImportRefusesWhatWouldReorderOrLoseEvents(t *testing.T) {
	db := testenv.NewDatabase(t)
	good := handMade(db, "outbox", 5)
	db.Commit(testenv.Event("order", "3", "newer"))
	for want, change := range map[string]func(*store.ImportOptions){
		"would arrive after them":    func(*store.ImportOptions) {},
		"cannot find the table":      func(o *store.ImportOptions) { o.Table = "outbox; DROP TABLE outbox" },
		"own table":                  func(o *store.ImportOptions) { o.Table = "outbox_events" },
		"which rows are unpublished": func(o *store.ImportOptions) { o.All = true },
		`has no column "sent"`:       func(o *store.ImportOptions) { o.PendingColumn = "sent" },
		`"key" cannot be mapped`:     func(o *store.ImportOptions) { o.Columns = map[string]string{"key": "id"} },
		"is mapped to event_type":    func(o *store.ImportOptions) { o.Ignore = []string{"event_type"} },
		"is not in the way":          func(o *store.ImportOptions) { o.TakeOver = true },
	} {
		options := good
		change(&options)
		_, err := db.Store.Import(t.Context(), options)
		require.ErrorContains(t, err, want)
	}
	db.Exec("UPDATE outbox_events SET dead_at = now()")
	_, err := db.Store.Import(t.Context(), good)
	require.ErrorContains(t, err, "would arrive after them")

	good.OutOfOrder = true
	db.Exec("CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; " +
		"CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW WHEN (OLD.payload = '2') EXECUTE FUNCTION keep()")
	_, err = db.Store.Import(t.Context(), good)
	require.ErrorContains(t, err, "keeps them from being deleted")
	require.Equal(t, 1, db.Count("outbox_events"))
	db.Exec("DROP TRIGGER keep ON outbox")
	require.Equal(t, 5, importRows(t, db, good).Moved)
}

func TestTakingOverAnOldTableCalledOutboxEvents(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	options := handMade(db, "outbox_events", 1500)
	role, url := db.Role()
	named, _ := db.Role()
	db.Exec("GRANT INSERT ON outbox_events TO PUBLIC, " + named + "; GRANT SELECT ON outbox_events TO PUBLIC")
	oldWriter := testenv.Pool(t, url)
	write := func() error {
		_, err := oldWriter.Exec(t.Context(), `INSERT INTO outbox_events (id, aggregate_type, aggregate_id, event_type, payload, created_at)
			VALUES (md5('1501')::uuid, 'order', '3', 'e', '1501', '2020-01-01'::timestamptz + interval '1501 s') RETURNING id`)
		return err
	}
	require.ErrorContains(t, db.Store.Migrate(t.Context()), "outbox import")
	_, err := db.Store.Import(t.Context(), options)
	require.ErrorContains(t, err, "--take-over")

	ctx, interrupt := context.WithCancel(t.Context())
	options.TakeOver, options.Progress = true, func(int, int) { interrupt() }
	result, err := db.Store.Import(ctx, options)
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, result.Moved)
	require.Equal(t, 150, db.Count("outbox_events WHERE published_at IS NOT NULL"), "the old table is as it was")

	written := make(chan error, 1)
	options.Progress = func(done, total int) {
		if done < total {
			go func() { written <- write() }()
			db.WaitForCount(1, "pg_stat_activity WHERE usename = $1 AND wait_event_type = 'Lock'", role)
		}
	}
	require.Equal(t, "outbox_events_old", importRows(t, db, options).Table)
	require.NoError(t, <-written)
	require.Zero(t, importRows(t, db, options).Moved)
	require.NoError(t, db.Store.Migrate(t.Context()))
	requireImported(t, db, 1501)
	require.Equal(t, 1, db.Count("information_schema.table_privileges WHERE table_name = 'outbox_events' AND grantee = $1", named))
	require.Equal(t, 150, db.Count("outbox_events_old"))
}

func TestImportRefusesATieThatAnUpdateMayHaveReversed(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec(`CREATE TABLE old (aggregate_id text, type text, payload json, created_at timestamptz DEFAULT now(), sent boolean);
	         INSERT INTO old (aggregate_id, type, payload, sent) VALUES ('1', 'placed', '{}', false), ('1', 'paid', '{}', false), ('1', 'old', '{}', true)`)
	options := store.ImportOptions{Table: "old", PendingColumn: "sent", PendingValues: []string{"f"}, DryRun: true}
	result := importRows(t, db, options)
	require.Equal(t, 2, result.Matched)
	require.Equal(t, map[string]int{"false": 2, "true": 1}, result.Statuses)
	for _, update := range []string{"UPDATE old SET sent = sent WHERE type = 'placed'", "ALTER TABLE old ADD attempts integer; UPDATE old SET attempts = 1"} {
		db.Exec(update)
		_, err := db.Store.Import(t.Context(), options)
		require.ErrorContains(t, err, "the same created_at")
	}
}

func TestImportRefusesATableWhoseRowsAPolicyHides(t *testing.T) {
	db := testenv.NewDatabase(t)
	options := handMade(db, "outbox", 20)
	role, url := db.Role(store.DutyOperator)
	db.Exec("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox USING (payload <> '1'); GRANT ALL ON outbox TO " + role)
	_, err := newStore(t, url, store.Config{}).Import(t.Context(), options)
	require.ErrorContains(t, err, "switch row-level security off on outbox")
	require.Zero(t, db.Count("outbox_events"))
}
