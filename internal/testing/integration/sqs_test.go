package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/sqs"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/sqstest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// ElasticMQ is not killed, since it brings its messages back in another order.
func TestConformanceOnSQS(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	broker, err := sqs.Broker(sqstest.Shared(t).URL() + "?visibility_timeout=10s")
	require.NoError(t, err)
	database := testenv.Own(t, servers.StartPostgres)
	for _, result := range conformance.Run(t, conformance.Config{
		DatabaseURL: database.URL("postgres"), Broker: broker, Faults: target.Faults{KillDatabase: database.Crash},
		Patience: testenv.Patience, Parallel: 6, // Its scenarios mostly wait for messages to become visible again.
	}) {
		cannotBePlayed := result.Scenario == "leader killed" || result.Scenario == "broker killed"
		assert.Equal(t, cannotBePlayed, result.Status == conformance.NotRun, "%s: %s", result.Scenario, result.Reason)
	}
}
