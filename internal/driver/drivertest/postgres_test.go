package drivertest

import (
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func openPostgres(tb testing.TB) Database {
	empty := testenv.EmptyDatabase(tb, testenv.Postgres(tb))
	db, err := sql.Open("pgx", empty.URL)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	locking, err := store.New(empty.Pool, store.Config{LockKeys: true})
	require.NoError(tb, err)
	return Database{Driver: driver.Of(empty.Store), WithLockKeys: driver.Of(locking), DB: db}
}

func TestPostgreSQLPassesTheSuite(t *testing.T) { Run(t, openPostgres) }
