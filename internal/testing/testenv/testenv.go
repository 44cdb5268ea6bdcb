// Package testenv gives tests private servers and databases, and ways to wait for a condition. A server is either shared
// by a test binary and started on first use, or one test's own. A server that cannot be started fails the test.
package testenv

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
)

// Patience is how long a test waits for something that should happen. It is generous so that
// a slow machine passes, and no test uses it to judge speed.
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

// Main sets the variables that the package's examples read, runs the tests, and then stops the shared servers.
// Call it from TestMain.
func Main(m *testing.M, variables ...Variable) {
	code := run(m, variables)
	for _, cleanup := range slices.Backward(cleanups.pending) {
		if err := cleanup(); err != nil {
			fmt.Fprintln(os.Stderr, "clean up:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func run(m *testing.M, variables []Variable) (exitCode int) {
	flag.Parse()
	servers.QuickPostgres = testing.Short()
	for _, variable := range variables {
		if err := variable.set(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return m.Run()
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

// Name returns a new name that suits a database, a topic or a role.
func Name() string { return "t" + strings.ToLower(rand.Text()[:12]) }

// WaitFor waits until a condition holds, and fails the test after [Patience]. It calls the condition on the test's
// goroutine, so the condition may itself fail the test.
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

// Retry calls try until it succeeds, and returns its last error after [Patience]. Unlike [WaitFor], it may be called from
// any goroutine.
func Retry(ctx context.Context, try func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(Patience))
	return err
}
