package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// troubledDatabase has three dead letters in topic a, one of them old, and one in topic b.
func troubledDatabase(t *testing.T) *testenv.Database {
	t.Helper()
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	db.Fill("a", "k", 3, 3)
	db.Fill("b", "k", 1, 1)
	db.Exec(`UPDATE outbox_events SET dead_at = now(), attempts = 2, last_error = e'bad\x1b[31m', headers = '{"tenant": "x"}';
	         UPDATE outbox_events SET created_at = '2020-01-31T09:00:00Z' WHERE sequence = 1`)
	return db
}

func TestDeadLetterCommands(t *testing.T) {
	db := troubledDatabase(t)
	id := testenv.Value[string](db, "SELECT id::text FROM outbox_events WHERE topic = 'b'")
	list := succeed(t, "dead", "list", "--topic", "b")
	require.Regexp(t, id+` .* dead +b +k0 +filled +2 +bad\\x1b\[31m\n$`, list)
	require.NotContains(t, list, `"n"`)
	require.Regexp(t, `(?s)header +tenant: x.*payload +\{"n" : 1\}`, succeed(t, "dead", "show", strings.ToUpper(id)))

	require.Equal(t, "4 dead letters would be discarded.\n", succeed(t, "dead", "discard", "--all", "--dry-run"))
	require.Equal(t, changeResult{"retry", 3, true}, decoded[changeResult](t, "dead", "retry", "--topic", "a", "--dry-run"))
	require.Len(t, decoded[[]store.StoredEvent](t, "dead", "list"), 4)
	require.Equal(t, "1 dead letter discarded.\n", succeed(t, "dead", "discard", "--older-than", "30d"))
	require.Equal(t, "1 dead letter retried.\n", succeed(t, "dead", "retry", "--event-type", "filled", "--aggregate-id", "k2"))
	require.Equal(t, "1 dead letter retried.\n", succeed(t, "dead", "retry", id))
	require.Equal(t, []string{"discarded", "pending", "dead", "pending"}, testenv.Column[string](db, "SELECT status FROM outbox_log ORDER BY sequence"))
}

func TestASelectionIsNeverWidened(t *testing.T) {
	db := troubledDatabase(t)
	require.Equal(t, "0 dead letters discarded.\n", succeed(t, "dead", "discard", "--aggregate-id", "k1 "))
	t.Setenv("OUTBOX_ID", "")
	code, _, stderr := run(t.Context(), "dead", "discard", "--topic", "a")
	require.Equal(t, exitUsage, code, stderr)
	require.Zero(t, db.Count("outbox_history"))
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	troubledDatabase(t)
	for until, want := range map[string]int{
		"2020-01-31T09:00:00Z": 0, "2020-01-31t09:00:00.001z": 1, "2020-01-31T18:00+09:00": 0, "2020-01-31 18:00:01+09": 1,
		"2020-01-31 10:00:01+0100": 1, "2020-01-31": 0, " 2020-02-01 ": 1, "1h30m": 1, "30 d": 1,
	} {
		require.Len(t, decoded[[]store.StoredEvent](t, "events", "--until", until), want, until)
	}
}

func TestReplayAndPruneCommands(t *testing.T) {
	db := troubledDatabase(t)
	succeed(t, "dead", "discard", "--all")
	require.Equal(t, "3 events would be sent again.\n", succeed(t, "replay", "--discarded", "--topic", "a", "--dry-run"))
	code, stdout, progress := run(t.Context(), "replay", "--discarded", "--topic", "a")
	require.Zero(t, code)
	require.Contains(t, stdout, "3 events queued")
	require.Contains(t, progress, "(3/3)")
	require.Equal(t, store.ReplayResult{Matched: 1, Queued: 1}, decoded[store.ReplayResult](t, "replay", "--discarded", "--topic", "b"))

	db.Exec("UPDATE outbox_history SET finished_at = now() - interval '168 hours' + (sequence - 2.5) * interval '2 minutes'")
	export := filepath.Join(t.TempDir(), "history.jsonl")
	require.Contains(t, succeed(t, "prune", "--older-than", "7d", "--export", export, "--dry-run"), "2 events from before")
	require.NoFileExists(t, export)
	require.NoError(t, os.WriteFile(export, []byte(`{"cut short`), 0o600))
	require.EqualValues(t, 2, decoded[store.PruneResult](t, "prune", "--older-than", "1w", "--export", export).Pruned)
	written, err := os.ReadFile(export)
	require.NoError(t, err)
	require.Regexp(t, `^\{"cut short\n(\{"id":.*"status":"discarded".*\}\n){2}$`, string(written))
	require.Equal(t, 2+4, db.Count("outbox_log"))
}

func TestDoctorFailsOnAProblem(t *testing.T) {
	troubledDatabase(t)
	code, stdout, stderr := run(t.Context(), "doctor", "--broker-url", redistest.Shared(t).URL(), "--sensitive")
	require.Equal(t, exitFailure, code)
	require.Equal(t, "outbox: the doctor found 3 problems\n", stderr)
	require.Regexp(t, `^PROBLEM +delivery: no relay is running\n +To do: start`, stdout)
	require.NotContains(t, stdout, "\x1b")
	_, stdout, _ = run(t.Context(), "doctor", "--json")
	var findings []finding.Finding
	require.NoError(t, json.Unmarshal([]byte(stdout), &findings))
	require.Equal(t, finding.Problem, findings[0].Level)
}

func TestStatusWatchFollowsChanges(t *testing.T) {
	db := troubledDatabase(t)
	require.Regexp(t, `(?s)a has failing events: bad\\x1b.*RETRIED MOST.*filled +a +3 +6`, succeed(t, "status"))
	ctx, stop := context.WithCancel(t.Context())
	lines, out := io.Pipe()
	code := make(chan int, 1)
	go func() {
		defer out.Close()
		code <- Run(ctx, []string{"outbox", "status", "--watch", "--json", "--interval", "10ms"}, out, io.Discard)
	}()
	for scanner := bufio.NewScanner(lines); scanner.Scan(); db.Exec("DELETE FROM outbox_events") {
		var status store.Status
		require.NoError(t, json.Unmarshal(scanner.Bytes(), &status))
		if len(status.Topics) == 0 {
			stop()
		}
	}
	stop()
	require.Zero(t, <-code)
	require.Equal(t, "0-2 5 7-8", ranges([]int{0, 1, 2, 5, 7, 8}))
}
