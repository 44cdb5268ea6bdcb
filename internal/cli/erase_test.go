package cli

import (
	"encoding/hex"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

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
		event := outbox.Event{
			AggregateID: "42", Type: "json", Payload: []byte(`"` + marker + `"`),
			Headers: map[string]string{"person": "a=b", "email": marker},
		}
		binary, later := event, event
		binary.Type, binary.ContentType, later.Schedule.After = "binary", "x/y", time.Hour
		db.Fill("t", "k", 7, 12_000) // The person's later ids are then past the search's first window.
		db.Commit(event, binary, later, testenv.Event("t", "another", "e"))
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
		"the next flag":           {"--aggregate-id", "--dry-run"},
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
	t.Setenv("OUTBOX_TOPIC", "left over")
	require.Contains(t, succeed(t, "erase", "--aggregate-id", "1"), `the aggregate id "1" and the topic "left over"`)
}
