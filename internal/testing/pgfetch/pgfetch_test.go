package pgfetch

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestPostgresIsFetchedOnce(t *testing.T) {
	testenv.Slow(t)
	cache, err := os.MkdirTemp("", "outbox-cache-") //nolint:usetesting // PostgreSQL's account cannot enter t.TempDir.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(cache)) })
	require.NoError(t, os.Chmod(cache, 0o755))
	t.Setenv("OUTBOX_SERVERS_DIR", cache)

	bin, err := fetch(t.Context())
	require.NoError(t, err)
	marker := filepath.Join(bin, "marker")
	require.NoError(t, os.WriteFile(marker, nil, 0o600))
	_, err = fetch(t.Context())
	require.NoError(t, err)
	require.FileExists(t, marker)

	t.Setenv("OUTBOX_POSTGRES_BIN", bin)
	server, err := Start(context.WithoutCancel(t.Context()))
	require.NoError(t, err)
	require.NoError(t, server.Close())
}
