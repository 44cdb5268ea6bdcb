package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestImportCommand(t *testing.T) {
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	db.Exec(`CREATE TABLE messages (id serial, order_id integer, type text, body text, status text);
	         INSERT INTO messages (order_id, type, body, status) VALUES (1, 'a', '{}', 'SENT'), (1, 'b', '{}', 'PENDING'), (1, 'c', '<xml/>', 'FAILED')`)
	args := []string{"import", "--from", "Messages", "--pending-if", "status = 'PENDING'", "--pending-if", "status=failed", "--map", "aggregate_id=order_id, payload=body"}
	code, _, stderr := run(t.Context(), append(args, "--dry-run")...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "outbox: the old row with id 3")
	require.Contains(t, stderr, "goes to payload_binary")
	code, _, stderr = run(t.Context(), args...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "\noutbox: 1 row moved, then: the old row with id 3")
	args[len(args)-1] = "aggregate_id=order_id,payload_binary=body"
	require.Regexp(t, `(?s)event_type +type.*SENT +1.*1 row would be moved from messages, by id.*New ids: 1 row`,
		succeed(t, append(args, "--dry-run")...))
	require.Equal(t, 1, decoded[store.ImportResult](t, args...).Moved)
	require.Equal(t, []string{"b", "c"}, testenv.Column[string](db, "SELECT event_type FROM outbox_events ORDER BY sequence"))
}

func TestImportFromTheSchemaOfAPrismaURL(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	t.Setenv("OUTBOX_DATABASE_URL", db.URL+"&schema=Shop&timezone=Asia/Seoul")
	succeed(t, "migrate")
	db.Exec(`CREATE TABLE "Shop"."Outbox" AS SELECT md5(kind) AS id, json_build_object('key', 1, 'kind', kind) AS payload,
	             '2026-01-01 09:00'::timestamp AS "createdAt", sent::date AS "sentAt", dead
	         FROM (VALUES ('wanted', NULL, NULL), ('sent', '2026-01-02', false), ('dead', NULL, true)) AS v(kind, sent, dead)`)
	require.Regexp(t, `(?s)1 row moved.*Ids rewritten in lower case with hyphens: 1 row.*read in Asia/Seoul`,
		succeed(t, "import", "--from", `"Outbox"`, "--pending-if-null", "sent_at",
			"--pending-if-null", "dead", "--pending-if", "dead=false",
			"--map", "aggregate_id=payload.key", "--map", "event_type=payload.kind"))
	require.Equal(t, "wanted",
		testenv.Value[string](db, `SELECT event_type FROM "Shop".outbox_events WHERE created_at = '2026-01-01 00:00Z'`))
}

func TestImportSaysWhatIsMissing(t *testing.T) {
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL+"&schema=public")
	db.Exec(`CREATE TABLE "Outbox" (id serial, type text, payload json);
	         INSERT INTO "Outbox" (type, payload) VALUES ('a', '{"order": {"id": 1}}'), ('b', '{}')`)
	_, _, stderr := run(t.Context(), "import", "--from", "Outbox", "--all-pending")
	assert.Contains(t, stderr, `"public".Outbox`)

	args := []string{"import", "--from", `"Outbox"`, "--all-pending", "--map", "aggregate_id=payload.order.id"}
	for _, dryRun := range []string{"--dry-run=true", "--dry-run=false"} {
		_, _, stderr = run(t.Context(), append(args, dryRun)...)
		assert.Regexp(t, "id 2 cannot be moved.*no value in payload.order.id", stderr)
		assert.NotContains(t, stderr, "payload_binary")
	}

	db.Exec(`UPDATE "Outbox" SET payload = '{"order": {"id": 2}}'`)
	assert.Contains(t, succeed(t, append(args, "--dry-run")...), `Sent to the topic "events": 1 row`)
	db.Exec(`ALTER TABLE "Outbox" ADD COLUMN topic text DEFAULT 'orders'`)
	assert.NotContains(t, succeed(t, args...), "Sent to the topic")
	assert.Equal(t, "orders", testenv.Value[string](db, "SELECT topic FROM outbox_events WHERE event_type = 'b'"))
}
