package conformance_test

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/postgres/pgurl"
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

// `make soak` plays the other scenarios too.
func TestKillsOnReplicatedRedis(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, start := range replicatedRedis {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := start(t)
			database, err := pgurl.Parse(config.DatabaseURL)
			require.NoError(t, err)
			played := scenario.Config{
				Rig:    rig.Config{Database: pgsandbox.Provider{Config: database}, Broker: config.Broker, Topics: config.Topics, Patience: config.Patience},
				Faults: config.Faults, Seed: cmp.Or(config.Seed, rand.Uint64()), Events: 500,
			}
			for _, name := range []string{"broker replies lost", "leader killed", "broker killed"} {
				s := scenario.Named(name)
				s.Times = min(s.Times, 2) // A leader is killed once with the consumer at work, and once with unread events.
				_, err := scenario.Run(t.Context(), played, s)
				require.NoError(t, err, "%s, with the seed %d", name, played.Seed)
			}
		})
	}
}
