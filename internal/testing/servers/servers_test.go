package servers

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The brokers' kill and restart are exercised by the end-to-end tests.
func TestPostgresCanBeKilledAndRestarted(t *testing.T) {
	ctx := t.Context()
	server, err := StartPostgres(ctx)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, server.Close())
		require.NoDirExists(t, server.Dir)
	})
	server.Kill()
	require.Error(t, pingPostgres(ctx, server.URL("postgres")))
	require.NoError(t, server.Start(ctx))
	require.NoError(t, pingPostgres(ctx, server.URL("postgres")))
	require.Contains(t, server.LogTail(), "automatic recovery in progress")
}
