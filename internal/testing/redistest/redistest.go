// Package redistest runs private Redis and Valkey servers, Clusters and Sentinels.
// It is apart from packages servers and testenv so that only the tests that use Redis link its client.
package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/outbox/outbox/internal/testing/testenv"
)

var shared = testenv.Share(Start, "proto-max-bulk-len 1mb")

// Shared returns the server that the binary's tests share. A test that reconfigures its server uses [testenv.Own].
func Shared(tb testing.TB) *Server {
	tb.Helper()
	return shared.For(tb)
}

// URL has [testenv.Main] set REDIS_URL to the shared server, for the Example function that the argument names.
func URL(example string) testenv.Variable { return testenv.BrokerURL(example, "REDIS_URL", shared) }

// go-redis would log each failed dial, and these tests kill servers on purpose.
func init() { logging.Disable() }
