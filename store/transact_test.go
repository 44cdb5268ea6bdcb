package store_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// onOneConnection returns a session, and the only connection that it can use.
func onOneConnection(t *testing.T, url string) (driver.Session, *pgxpool.Pool) {
	t.Helper()
	config, err := pgxpool.ParseConfig(url + "&pool_max_conns=1")
	require.NoError(t, err)
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	events, err := store.New(pool, store.Config{})
	require.NoError(t, err)
	return join(t, events), pool
}

func TestScansArePreparedOnlyWhereThatIsSafe(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "e"))
	for name, c := range map[string]struct {
		url      string
		prepared bool
	}{
		"direct":             {db.URL, true},
		"in another mode":    {db.URL + "&default_query_exec_mode=exec", false},
		"behind a PgBouncer": {testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name), false},
	} {
		session, pool := onOneConnection(t, c.url)
		require.Len(t, scanAll(t, session).Records, 1, name)
		var prepared bool
		require.NoError(t, pool.QueryRow(t.Context(), "SELECT count(*) > 0 FROM pg_prepared_statements", pgx.QueryExecModeSimpleProtocol).Scan(&prepared))
		require.Equal(t, c.prepared, prepared, name)
	}
}

func TestScansGoOnAfterTheApplicationDiscardsTheirStatements(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("t", "k", "e"))
	session, pool := onOneConnection(t, db.URL)
	scanAll(t, session)
	_, err := pool.Exec(t.Context(), "DISCARD ALL")
	require.NoError(t, err)
	_, _ = session.Scan(t.Context(), driver.Scan{Limits: roomy}) // The forwarder tries again.
	require.Len(t, scanAll(t, session).Records, 1)
}
