//go:build soak

package conformance_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/postgres/pgpool"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store/wal"
)

// These are the scenarios in which it matters most where the relays read. TestSuiteOnTheWAL plays the others.
func TestSlotAndDatabaseFaultsOnTheWAL(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	config := singleNodes["redis"](t)
	db, err := pgpool.Parse(config.DatabaseURL)
	require.NoError(t, err)
	played := scenario.Config{
		Rig:    rig.Config{Database: pgsandbox.Provider{Config: db}, Broker: config.Broker, Patience: config.Patience, WAL: &wal.Config{}},
		Faults: config.Faults, Seed: cmp.Or(config.Seed, rand.Uint64()), Events: 500,
	}
	common := []scenario.Scenario{scenario.Named("concurrent writers"), scenario.Named("database killed")}
	for _, s := range slices.Concat(scenario.OfWAL(), common, scenario.OfStandby(config.Faults)) {
		t.Run(s.Name, func(t *testing.T) {
			_, err := scenario.Run(t.Context(), played, s)
			require.NoError(t, err, "with the seed %d", played.Seed)
		})
	}
}
