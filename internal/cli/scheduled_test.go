package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestScheduledEventsAreListedCountedAndCancelled(t *testing.T) {
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	t.Setenv("OUTBOX_NAME", "a relay's name")
	db.Exec(`INSERT INTO outbox_scheduled (name, deliver_at, scheduled_at, aggregate_id, event_type, payload) VALUES
		(E'later\x1b[2J', '2999-01-01Z', now(), '1', 'a', '{"n": 1}'),
		('overdue', now() - interval '1 hour', now() - interval '2 hours', '2', 'b', '2')`)
	require.Regexp(t, `(?s)overdue +events +2 +b.*2999-01-01T00:00:00Z +later\\x1b`, succeed(t, "scheduled", "list"))
	require.Regexp(t, `(?s)due +2999.*payload +{"n": 1}`, succeed(t, "scheduled", "show", "--aggregate-id", "1"))
	require.Contains(t, succeed(t, "status"), "Scheduled: 2, of which 1 overdue, the first by 1h0m")
	db.PretendRelay("{}")
	require.Contains(t, failure(t, exitFailure, "doctor"), "scheduled events are overdue: 1")

	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel"), "--all")
	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel", "overdue"), "--schedule-name NAME")
	require.Contains(t, failure(t, exitUsage, "scheduled", "cancel", "--schedule-name", ""), "--schedule-name is empty")
	require.Equal(t, "2 scheduled events would be cancelled.\n", succeed(t, "scheduled", "cancel", "--all", "--dry-run"))
	require.Equal(t, "1 scheduled event cancelled.\n", succeed(t, "scheduled", "cancel", "--schedule-name", "overdue"))
	require.Contains(t, failure(t, exitFailure, "scheduled", "cancel", "--schedule-name", "overdue"), "it has come due or was cancelled")
	require.Equal(t, store.ScheduledStatus{Waiting: 1}, decoded[store.Status](t, "status").Scheduled)
}
