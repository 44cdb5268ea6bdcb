package testenv

import (
	"errors"
	"testing"
)

// ErrShort is why Kafka and RabbitMQ do not start under `go test -short`, which is how `make check` runs the tests.
// It is the only error of a server that skips a test instead of failing it.
var ErrShort = errors.New("-short leaves out the tests that need Kafka or RabbitMQ")

// RefuseIfShort returns [ErrShort] under `go test -short`. It returns nil in any other test run, and outside tests.
func RefuseIfShort() error {
	if testing.Testing() && testing.Short() {
		return ErrShort
	}
	return nil
}

// Slow skips the test under `go test -short`. It is for tests that take more than a few seconds, because they wait out a
// lease or a failover, move many events, or build a program.
func Slow(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short leaves out the slow tests")
	}
}
