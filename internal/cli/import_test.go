package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/store"
)

func TestImportCommand(t *testing.T) {
	db := testenv.NewDatabase(t)
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	db.Exec(`CREATE TABLE messages (id serial, order_id integer, type text, body text, status text);
	         INSERT INTO messages (order_id, type, body, status) VALUES (1, 'a', '{}', 'SENT'), (1, 'b', '{}', 'PENDING'), (1, 'c', '<xml/>', 'FAILED')`)
	args := []string{"import", "--from", "Messages", "--pending-if", "status = 'PENDING'", "--pending-if", "status=failed", "--map", "aggregate_id=order_id, payload=body"}
	require.Regexp(t, `(?s)event_type +type.*SENT +1.*2 rows would be moved from messages, by id`, succeed(t, append(args, "--dry-run")...))
	code, _, stderr := run(t.Context(), args...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "\noutbox: 1 row moved, then: the old row with id 3")
	args[len(args)-1] = "aggregate_id=order_id,payload_binary=body"
	require.Equal(t, 1, decoded[store.ImportResult](t, args...).Moved)
	require.Equal(t, []string{"b", "c"}, testenv.Column[string](db, "SELECT event_type FROM outbox_events ORDER BY sequence"))
}
