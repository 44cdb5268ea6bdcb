//go:build soak

package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// replicatedRedis start the forms of Redis that fail over. Each primary has two replicas, and a write waits for one.
var replicatedRedis = map[string]func(*testing.T) conformance.Config{
	"cluster": func(t *testing.T) conformance.Config {
		cluster := testenv.Own(t, redistest.ClusterWith(2), "proto-max-bulk-len 1mb")
		// A relay that starts while one node is down needs another to ask.
		url := "redis://:" + servers.Password + "@" + cluster.Group[:2].Hosts() + "?wait_replicas=1"
		faults := target.Faults{KillBroker: cluster.Crash, KillLeader: cluster.CrashPrimary}
		config := onOwnDatabase(t, must(t)(target.FromURL(url)), faults)
		config.Topics = 4
		return config
	},
	"sentinel": func(t *testing.T) conformance.Config {
		sentinels := testenv.Own(t, redistest.StartSentinels, "proto-max-bulk-len 1mb")
		faults := target.Faults{KillBroker: sentinels.Crash, KillLeader: sentinels.CrashPrimary}
		return onOwnDatabase(t, must(t)(target.FromURL(sentinels.URL()+"&wait_replicas=1")), faults)
	},
}

func TestEveryScenarioOnReplicatedRedis(t *testing.T) {
	for name, start := range replicatedRedis {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := start(t)
			for _, result := range conformance.Run(t, config) {
				assert.Equal(t, conformance.Passed, result.Status, "%s: %s", result.Scenario, result.Reason)
			}
		})
	}
}
