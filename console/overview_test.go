package console

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/health"
)

func TestACheckThatFailsInOneDatabaseIsNotListedAsPassed(t *testing.T) {
	soundOutbox := health.Delivery.OrOK(nil, "nothing is dead")[0]
	deadInInbox := health.Delivery.Fail("retry it", "a consumer has a dead letter")
	soundConsumers := health.Consumers.OrOK(nil, "all are connected")[0]
	brokerUp := finding.Finding{Check: "broker", Level: finding.OK}
	brokerDown := finding.Finding{Check: "broker", Level: finding.Problem}
	var page overviewPage
	page.judge([]finding.Finding{soundOutbox, soundConsumers, brokerUp, deadInInbox, brokerDown}, true)
	require.Equal(t, []finding.Finding{deadInInbox, brokerDown}, page.Findings)
	require.Equal(t, []finding.Finding{soundConsumers, brokerUp}, page.Passed)
}
