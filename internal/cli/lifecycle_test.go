package cli

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// failure runs a command line that must exit with a code, and returns all that it printed.
func failure(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	code, stdout, stderr := run(t.Context(), args...)
	require.Equal(t, wantCode, code, stdout+stderr)
	return stdout + stderr
}

func TestScheduledEventsAreListedCountedAndCancelled(t *testing.T) {
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	t.Setenv("OUTBOX_NAME", "a relay's name")
	db.Exec(`INSERT INTO outbox_scheduled (name, deliver_at, scheduled_at, aggregate_id, event_type, payload) VALUES
		(E'later\x1b[2J', '2999-01-01Z', now(), '1', 'a', '{"n": 1}'), ('overdue', now() - interval '1 hour', now() - interval '2 hours', '2', 'b', '2')`)
	require.Regexp(t, `(?s)overdue +events +2 +b.*2999-01-01T00:00:00Z +later\\x1b`, succeed(t, "scheduled", "list"))
	require.Regexp(t, `(?s)due +2999.*payload +{"n": 1}`, succeed(t, "scheduled", "show", "--aggregate-id", "1"))
	require.Contains(t, succeed(t, "status"), "Scheduled: 2, of which 1 overdue, the first by 1h0m")
	db.PretendRelay("{}")
	require.Contains(t, failure(t, exitFailure, "doctor"), "scheduled events are overdue: 1")

	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel"), "--all")
	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel", "overdue"), "--name NAME")
	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel", "--name", ""), "--name is empty")
	require.Equal(t, "2 scheduled events would be cancelled.\n", succeed(t, "scheduled", "cancel", "--all", "--dry-run"))
	require.Equal(t, "1 scheduled event cancelled.\n", succeed(t, "scheduled", "cancel", "--name", "overdue"))
	require.Contains(t, failure(t, exitFailure, "scheduled", "cancel", "--name", "overdue"), "it has come due or was cancelled")
	require.Equal(t, store.ScheduledStatus{Waiting: 1}, decoded[store.Status](t, "status").Scheduled)
}

func dump(t *testing.T, db *testenv.Database) string {
	t.Helper()
	bin, err := servers.PostgresBin()
	require.NoError(t, err)
	text, err := exec.CommandContext(t.Context(), filepath.Join(bin, "pg_dump"), "--data-only", db.URL).Output()
	require.NoError(t, err)
	return string(text)
}

func TestAfterAnEraseADumpHasNoTraceOfThePerson(t *testing.T) {
	for _, selection := range [][]string{{"--aggregate-id", "42"}, {"--header", "person=a=b"}} {
		const marker = "marked@example.com"
		ctx, db := t.Context(), testenv.NewDatabase(t)
		_, operatorURL := db.Role(store.DutyOperator)
		erase := append([]string{"erase", "--database-url", operatorURL}, selection...)
		event := outbox.Event{AggregateID: "42", Type: "json", Payload: []byte(`"` + marker + `"`), Headers: map[string]string{"person": "a=b", "email": marker}}
		binary, later := event, event
		binary.Type, binary.ContentType, later.Schedule.After = "binary", "x/y", time.Hour
		db.Commit(event, binary, later, testenv.Event("t", "another", "e"))
		db.Fill("t", "k", 7, 12_000) // More than one window of the search.
		db.Exec("UPDATE outbox_events SET tracestate = $1, last_error = $1 WHERE aggregate_id = '42'", marker)
		db.Exec("UPDATE outbox_events SET dead_at = now()")
		_, err := db.Store.DiscardDead(ctx, store.Filter{All: true})
		require.NoError(t, err)
		db.Commit(event, binary)
		db.Exec("UPDATE outbox_events SET dead_at = now(), last_error = $1 WHERE event_type = 'json'", marker)
		message := driver.Message{
			MessageRef: driver.MessageRef{ID: uuid.New(), Topic: "t"}, Payload: event.Payload,
			Headers: map[string]string{"person": "a=b", outbox.HeaderAggregateID: "42", "email": marker},
		}
		_, err = driver.Of(db.Store).Inbox("c").Park(ctx, message, &driver.HandlerFailure{Reason: marker, Dead: true})
		require.NoError(t, err)
		traces := func() int {
			text := dump(t, db)
			return strings.Count(text, marker) + strings.Count(text, hex.EncodeToString([]byte(marker)))
		}

		before := traces()
		require.Regexp(t, `(?s)WOULD BE ERASED.*history +2.*dead letters +1.*scheduled events +1.*messages +1`, succeed(t, append(erase, "--dry-run")...))
		require.Equal(t, before, traces())
		require.Regexp(t, `(?s)still on the way: 1 event.*brokers, exports, backups`, succeed(t, erase...))
		require.Equal(t, 2, traces(), "the pending event's payload and header")
		require.Equal(t, store.EraseResult{Dropped: 1}, decoded[store.EraseResult](t, append(erase, "--drop-owed")...))
		require.Zero(t, traces())
		require.Equal(t, 12_001, db.Count("outbox_history WHERE payload IS NOT NULL"))
		require.Contains(t, succeed(t, "events", "--database-url", db.URL, "--aggregate-id", "42"), "discarded, erased")
	}
}

func TestAnEraseThatCouldMissOrHitTooMuchIsRefused(t *testing.T) {
	t.Setenv("OUTBOX_DATABASE_URL", testenv.NewDatabase(t).URL)
	for want, flags := range map[string][]string{
		"say whose events":        {"--topic", "order"},
		"--topic is empty":        {"--aggregate-id", "1", "--topic", ""},
		"--aggregate-id is empty": {"--aggregate-id", "", "--header", "a=b"},
		"as in customer_id=42":    {"--header", "customer_id: 42"},
		"with no spaces between":  {"--header", "customer_id = 42"},
	} {
		require.Contains(t, failure(t, exitUsage, append([]string{"erase"}, flags...)...), want)
	}
	require.Contains(t, failure(t, exitFailure, "erase", "--header", "aggregate_id=1"), "the outbox sets itself")
	require.Contains(t, succeed(t, "erase", "--aggregate-id", "nobody"), "Nothing matched")
}

func TestEveryCommandThatTakesSchemasServesEachTenant(t *testing.T) {
	db, redis, topic := testenv.EmptyDatabase(t, testenv.DurablePostgres(t)), redistest.Shared(t).URL(), testenv.Name()
	t.Setenv("OUTBOX_DATABASE_URL", db.URL+"&schema=public")
	const pattern = "--schemas=t_*"
	require.Contains(t, failure(t, exitFailure, "migrate", pattern), "no schema matches")
	require.Contains(t, failure(t, exitUsage, "status", pattern, "--schema", "t_a"), "keep one")
	require.Contains(t, failure(t, exitUsage, "relay", pattern, "--source", "wal"), "does not go with --schemas")
	db.Exec("CREATE SCHEMA t_a; CREATE SCHEMA t_b; CREATE SCHEMA t_taken; CREATE TABLE t_taken.outbox_events (); CREATE SCHEMA tx")
	require.Regexp(t, `(?s)in 2 schemas.*t_taken: table name is taken.*1 schema could not`, failure(t, exitFailure, "migrate", pattern))
	db.Exec("INSERT INTO t_b.outbox_events (topic, aggregate_id, event_type, payload) VALUES ($1, 'k', 'e', '{}')", topic)
	require.Regexp(t, `(?s)t_a +0 .*t_b +1 .*t_taken +\?.*0 relays.*1 tenant could not be read`, failure(t, exitFailure, "status", pattern))
	db.Exec("DROP SCHEMA t_taken CASCADE")
	require.Contains(t, failure(t, exitFailure, "doctor", pattern), "delivery (t_a, t_b): no relay is running")

	file, address := filepath.Join(t.TempDir(), "outbox.yaml"), testenv.UnusedAddress(t)
	require.NoError(t, os.WriteFile(file, []byte("topic_prefix: '{tenant}.'\nbrokers: {only: '"+redis+"'}"), 0o600))
	testenv.Background(t, func(ctx context.Context) error {
		if code, _, stderr := run(ctx, "relay", pattern, "--config", file, "--listen", address); code != 0 {
			return errors.New(stderr)
		}
		return nil
	})
	db.WaitForCount(1, "t_b.outbox_history")
	require.Contains(t, succeed(t, "tail", "--config", file, "--schema", "t_b", "--topic", topic, "--from-start", "--limit", "1", "--json"), `"tenant_schema":"t_b"`)
	db.WaitForCount(1, "t_a.outbox_watchers")
	require.Contains(t, succeed(t, "doctor", pattern, "--config", file), "live relays: 1")
	tenants := decoded[tenantsStatus](t, "status", pattern).Tenants
	require.Equal(t, []string{"t_a", "idle"}, []string{tenants[0].Schema, tenants[0].Relays[0].Source})
	require.Contains(t, scrape(t, address), `outbox_relays{outbox_tenant="t_b"} 1`)
}

func scrape(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}
