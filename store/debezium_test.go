package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestEveryRowGetsItsWireBody(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Exec("ALTER DATABASE " + db.Name + " SET default_transaction_isolation = 'repeatable read'")
	open, enabled := db.Open(testenv.Event("t", "k", "open")), make(chan error)
	events := newStore(t, db.URL, store.Config{})
	go func() { enabled <- events.SetDebezium(t.Context(), true) }()
	db.WaitForCount(1, "pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'", db.Name)
	require.NoError(t, open.Commit(t.Context()))
	require.NoError(t, <-enabled)
	db.Exec(`SET LOCAL session_replication_role = replica; INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'loaded', '{}')`)
	require.Equal(t, 2, db.Count("outbox_events WHERE wire_body = '{}'"))
}
