package servers

import (
	"context"
	"os"
	"path/filepath"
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
	require.Contains(t, server.logTail(), "automatic recovery in progress")
}

func TestAServerThatCannotStartReportsItsLog(t *testing.T) {
	_, err := StartRedis(t.Context(), "no-such-setting yes")
	require.ErrorContains(t, err, "no-such-setting")
}

func TestPostgresIsFetchedOnce(t *testing.T) {
	cache, err := os.MkdirTemp("", "outbox-cache-") //nolint:usetesting // PostgreSQL's account cannot enter t.TempDir.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(cache)) })
	require.NoError(t, os.Chmod(cache, 0o755))
	t.Setenv("OUTBOX_SERVERS_DIR", cache)

	bin, err := fetchPostgres(t.Context())
	require.NoError(t, err)
	marker := filepath.Join(bin, "marker")
	require.NoError(t, os.WriteFile(marker, nil, 0o600))
	_, err = fetchPostgres(t.Context())
	require.NoError(t, err)
	require.FileExists(t, marker)

	t.Setenv("OUTBOX_POSTGRES_BIN", bin)
	server, err := StartPostgres(context.WithoutCancel(t.Context()))
	require.NoError(t, err)
	require.NoError(t, server.Close())
}
