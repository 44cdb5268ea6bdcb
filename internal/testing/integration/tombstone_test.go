package integration

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/outboxtest"
)

func TestATombstoneFromGoOrSQLReachesATypedHandler(t *testing.T) {
	kinds := []databases.Kind{databases.PostgreSQL, databases.MariaDB, databases.MattnSQLite}
	databases.Each(t, kinds, func(t *testing.T, kind databases.Kind) {
		db := kind.New(t)
		db.Commit(outbox.Event{AggregateType: "user", AggregateID: "go", Type: "user.deleted", ContentType: outbox.ContentTypeTombstone})
		empty := "''"
		if db.Dialect == "sqlite" {
			empty = "x''"
		}
		db.Exec(`INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, content_type, payload_binary)
			VALUES ('user', 'sql', 'user.deleted', 'application/x-tombstone', ` + empty + `)`)
		var deleted []string
		handle, err := inbox.ByType(inbox.On("user.deleted", 1, func(_ context.Context, _ struct{}, e inbox.Event[*member]) error {
			require.Nil(t, e.Payload)
			deleted = append(deleted, e.AggregateID)
			return nil
		}))
		require.NoError(t, err)
		for _, m := range outboxtest.On(t, db.Store).Drain() {
			require.Empty(t, m.Payload)
			require.NoError(t, handle(t.Context(), struct{}{}, m))
		}
		require.Equal(t, []string{"go", "sql"}, deleted)
	})
}
