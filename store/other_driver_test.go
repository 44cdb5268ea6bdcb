package store_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// otherDriver has none of the optional abilities. Any call to its database panics.
type otherDriver struct{ driver.Driver }

func (otherDriver) Dialect() driver.Dialect { return driver.Dialect{Name: "other"} }

// Reading the WAL is tested in walreader, which keeps pglogrepl out of the go.sum of those who import only store.
func TestWhatOnlyPostgreSQLHasIsRefusedByName(t *testing.T) {
	events := store.OnDriver(otherDriver{})
	_, importErr := events.Import(t.Context(), store.ImportOptions{Table: "old", All: true})
	_, inboxErr := inbox.New(events, new(pgxpool.Pool), inbox.Config{Consumer: "c"})
	for ability, err := range map[string]error{
		"importing": importErr, "an inbox on a pgx pool": inboxErr, "Debezium": events.SetDebezium(t.Context(), true),
	} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.ErrorContains(t, err, ability+" needs PostgreSQL, and this store is on other")
	}
}
