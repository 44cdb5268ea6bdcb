package cli

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// Other people's text passes through SQL as it is, and reaches no terminal raw.
func TestHostileTextStaysTextInEveryCommand(t *testing.T) {
	const (
		printableText = `x'); DROP TABLE x; -- "$1 ? {where} %s \ <b> $$ outbox_`
		hostile       = printableText + "\x1b]0;x\a\x1b[2J\r\u009b\u202e\nforged"
	)
	db, redis, schema := testenv.EmptyDatabase(t, testenv.Postgres(t)), testenv.Own(t, redistest.Start), printableText+"\u202e"
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	t.Setenv("OUTBOX_SCHEMA", schema)
	t.Setenv("OUTBOX_BROKER_URL", redis.URL())
	requireSafe := func(output string) string {
		t.Helper()
		require.NotRegexp(t, `[\x1b\a\x{9b}\x{202e}]|(?m:^forged)`, output)
		return output
	}
	shown := func(args ...string) string {
		t.Helper()
		_, stdout, stderr := run(t.Context(), args...)
		require.NotContains(t, stdout+stderr, "SQLSTATE", args)
		return requireSafe(stdout + stderr)
	}
	require.Contains(t, shown("status"), "DROP TABLE", "the missing table is named")
	succeed(t, "migrate")
	events, old := pgx.Identifier{schema, "outbox_events"}.Sanitize(), pgx.Identifier{schema, "old\x1b[2J"}.Sanitize()
	db.Exec("CREATE TABLE " + old + " (aggregate_type text, aggregate_id text, event_type text, payload_binary bytea, headers jsonb, status text)")
	db.Exec("INSERT INTO "+old+" VALUES ($1::text, $1, $1, convert_to($1, 'UTF8'), jsonb_build_object($1, $1), $1)", hostile)
	require.Contains(t, shown("import", "--from", old, "--pending-if", "status="+hostile), "1 row moved")
	db.Exec("UPDATE "+events+" SET dead_at = now(), attempts = 1, last_error = $1", hostile)

	selection := []string{"--topic", hostile, "--aggregate-id", hostile, "--event-type", hostile}
	for _, args := range [][]string{{"status"}, {"doctor"}, append([]string{"dead", "list"}, selection...), append([]string{"dead", "show"}, selection...), {"events", "--payloads"}} {
		require.Contains(t, shown(args...), "DROP TABLE", args)
		require.Contains(t, shown(append(args, "--json")...), "DROP TABLE", args)
	}
	require.Contains(t, shown(append([]string{"dead", "retry"}, selection...)...), "1 dead letter retried")

	client := redis.Client()
	defer client.Close()
	for _, format := range []string{"text", "json"} {
		require.NoError(t, client.Set(t.Context(), hostile, "in the stream's way", 0).Err())
		var log testenv.Log
		stop := testenv.Background(t, func(ctx context.Context) error {
			assert.Zero(t, Run(ctx, []string{"outbox", "relay", "--log-format", format}, &log, &log))
			return nil
		})
		testenv.WaitFor(t, "the topic to pause", func() bool { return strings.Contains(shown("status"), "WRONGTYPE") })
		require.NoError(t, client.Del(t.Context(), hostile).Err())
		db.WaitForCount(0, events)
		stop()
		require.Contains(t, requireSafe(log.Logged()), "DROP TABLE")
		require.Contains(t, shown(append([]string{"replay"}, selection...)...), "1 event queued")
	}

	tail := []string{"tail", "--topic", hostile, "--from-start", "--limit", "1"}
	require.Contains(t, shown(tail...), "DROP TABLE")
	tailed := decoded[tailedMessage](t, tail...)
	require.Equal(t, []string{hostile, hostile, hostile}, []string{tailed.Payload, tailed.Headers[hostile], tailed.Headers[outbox.HeaderAggregateID]})
}
