// Package testenv gives tests private servers, started on first use and shared by a
// test binary. A server that cannot be started fails the test.
package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
)

// Patience is how long a test waits for something that should happen. It is never
// a measure of speed.
const Patience = 90 * time.Second

var cleanups struct {
	sync.Mutex
	pending []func() error
}

// AtExit has Main call cleanup after the last test.
func AtExit(cleanup func() error) {
	cleanups.Lock()
	defer cleanups.Unlock()
	cleanups.pending = append(cleanups.pending, cleanup)
}

// Main runs the tests and then stops the shared servers. Call it from TestMain.
func Main(m *testing.M) {
	logging.Disable()
	code := m.Run()
	for _, cleanup := range slices.Backward(cleanups.pending) {
		if err := cleanup(); err != nil {
			fmt.Fprintln(os.Stderr, "clean up:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Starter is one of the functions that start a server.
type Starter[S io.Closer] func(ctx context.Context, settings ...string) (S, error)

func shared[S io.Closer](start Starter[S], settings ...string) func(testing.TB) S {
	once := sync.OnceValues(func() (S, error) {
		server, err := start(context.Background(), settings...)
		if err == nil {
			AtExit(server.Close)
		}
		return server, err
	})
	return func(tb testing.TB) S {
		tb.Helper()
		server, err := once()
		require.NoError(tb, err)
		return server
	}
}

// The shared servers. A test that kills or reconfigures one uses [Own] instead.
var (
	Postgres = shared(servers.StartPostgres)
	Redis    = shared(servers.StartRedis, "proto-max-bulk-len 1mb")
	RabbitMQ = shared(servers.StartRabbitMQ)
	Kafka    = shared(servers.StartKafka, "auto.create.topics.enable=false")
)

// Own starts a server for this test alone.
func Own[S io.Closer](tb testing.TB, start Starter[S], settings ...string) S {
	tb.Helper()
	server, err := start(tb.Context(), settings...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, server.Close()) })
	return server
}

// Background calls run until stop is called or the test ends, and requires it to return nil.
func Background(tb testing.TB, run func(context.Context) error) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithCancel(tb.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(tb, <-done)
	})
	tb.Cleanup(stop)
	return stop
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

// Name returns a new name that suits a database, a topic or a role.
func Name() string { return "t" + strings.ToLower(rand.Text()[:12]) }

// WaitFor waits until a condition holds. It calls it on the test's goroutine.
func WaitFor(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Retry calls try until it succeeds or patience runs out. It suits other goroutines than a test's.
func Retry(ctx context.Context, try func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(Patience))
	return err
}
