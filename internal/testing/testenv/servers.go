package testenv

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
)

// Starter is a function that starts a server, such as [servers.StartPostgres].
type Starter[S io.Closer] func(ctx context.Context, settings ...string) (S, error)

// Own starts a server for this test alone, which may therefore kill or reconfigure it.
func Own[S io.Closer](tb testing.TB, start Starter[S], settings ...string) S {
	tb.Helper()
	server, err := start(tb.Context(), settings...)
	requireStarted(tb, err)
	tb.Cleanup(func() { require.NoError(tb, server.Close()) })
	return server
}

// Shared returns the server that all the tests of a binary share. The first call starts the server, and [Main] stops it.
// If the start fails, every call returns that error.
type Shared[S io.Closer] func() (S, error)

// Share describes a shared server, without starting it.
func Share[S io.Closer](start Starter[S], settings ...string) Shared[S] {
	return sync.OnceValues(func() (S, error) {
		server, err := start(context.Background(), settings...)
		if err == nil {
			AtExit(server.Close)
		}
		return server, err
	})
}

// For returns the server to a test, and fails the test if the server cannot start.
func (s Shared[S]) For(tb testing.TB) S {
	tb.Helper()
	server, err := s()
	requireStarted(tb, err)
	return server
}

func requireStarted(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, ErrShort) {
		tb.Skip(err)
	}
	require.NoError(tb, err)
}

var sharedPostgres = Share(servers.StartPostgres)

// Postgres returns the PostgreSQL that the binary's tests share. A test that kills or reconfigures its server uses [Own].
func Postgres(tb testing.TB) *servers.Postgres {
	tb.Helper()
	return sharedPostgres.For(tb)
}

// DurablePostgres is [Postgres] with fsync on even under -short, for tests of package
// doctor, which would otherwise report that fsync is off.
func DurablePostgres(tb testing.TB) *servers.Postgres {
	tb.Helper()
	if servers.QuickPostgres {
		return Own(tb, servers.StartPostgres, "fsync=on")
	}
	return Postgres(tb)
}

// PgBouncer starts a pooler for this test alone.
func PgBouncer(tb testing.TB, behind *servers.Postgres) *servers.PgBouncer {
	tb.Helper()
	return Own(tb, func(ctx context.Context, _ ...string) (*servers.PgBouncer, error) {
		return servers.StartPgBouncer(ctx, behind)
	})
}

// UnusedAddress returns a loopback address, reserved by this process, that refuses connections.
func UnusedAddress(tb testing.TB) string {
	tb.Helper()
	address, err := servers.UnusedAddress(tb.Context())
	require.NoError(tb, err)
	return address
}
