package conformance_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The failing suite runs in a process of its own, to be seen as its user sees it.
func TestAFailureNamesItsSeedAndWhatWasNotRun(t *testing.T) {
	testenv.Slow(t)
	const variable = "OUTBOX_TEST_FAILING_SUITE"
	if url := os.Getenv(variable); url != "" {
		broker := must(t)(target.FromURL("redis://" + testenv.UnusedAddress(t)))
		broker.CreateTopic = func(context.Context, string) error { return errors.New("out of topics") }
		conformance.Run(t, conformance.Config{DatabaseURL: url, Broker: broker, Seed: 42})
		return
	}
	db := testenv.NewDatabase(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$/^(hot_key|broker_killed)$")
	child.Env = append(os.Environ(), variable+"="+db.URL)
	output, err := child.CombinedOutput()
	require.Error(t, err)
	for _, want := range []string{
		"seed 42: create a topic: out of topics", "broker killed: not run: it needs Faults.KillBroker",
		"relay frozen: not run: the test's flags left it out", "0 passed, 1 failed, 21 not run",
	} {
		require.Contains(t, string(output), want)
	}
	require.Zero(t, db.Count("pg_namespace WHERE nspname LIKE 'outbox_trial%'"))
}
