//go:build soak

package conformance_test

import (
	"flag"
	"strings"
	"testing"
)

var walBrokers = flag.String("wal-brokers", "redis", "the brokers that the suite runs on with the WAL source")

func TestSuiteOnTheWAL(t *testing.T) {
	t.Parallel()
	for name := range strings.SplitSeq(*walBrokers, ",") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := singleNodes[name](t)
			config.WAL = true
			config.Broker.OpenConcurrentSubscriber = nil // Consumers cannot tell where the relays read.
			requireAllRun(t, config)
		})
	}
}
