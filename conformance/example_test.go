package conformance_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
)

// Run needs a test, so this is the body of one. The module in examples/nats runs the suite on a transport of its own.
func ExampleRun() {
	_ = func(t *testing.T) {
		broker, err := target.FromURL(os.Getenv("OUTBOX_BROKER_URL"))
		if err != nil {
			t.Fatal(err)
		}
		conformance.Run(t, conformance.Config{DatabaseURL: os.Getenv("OUTBOX_DATABASE_URL"), Broker: broker})
	}
}

// A scenario that was not run proves nothing, so look for those among the results of Run.
func ExampleResult() {
	results := []conformance.Result{{Scenario: "leader killed", Status: conformance.NotRun}}
	for _, result := range results {
		if result.Status != conformance.Passed {
			fmt.Printf("%s: %s\n", result.Scenario, result.Status)
		}
	}
	// Output: leader killed: not run
}
