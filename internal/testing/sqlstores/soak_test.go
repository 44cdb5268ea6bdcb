//go:build soak

package sqlstores

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
)

var (
	events    = flag.Int("events", 200_000, "how many events each database gets")
	faults    = flag.Int("faults", 50, "how many faults each database gets")
	atEffects = flag.Bool("effects", false, "judge at the effects of concurrent consumers")
)

func TestEveryScenarioWithoutTriggers(t *testing.T) { requireConformance(t, "MySQL without triggers") }

func TestEveryScenarioOnSQLiteInPureGo(t *testing.T) { requireConformance(t, "SQLite in pure Go") }

// The databases take turns, since on a small machine they would starve one another.
func TestSoak(t *testing.T) {
	for name, start := range conformanceTargets {
		t.Run(name, func(t *testing.T) {
			config := start(t)
			config.Events, config.Relays, config.SoakAtEffects = *events, 3, *atEffects
			result := conformance.Soak(t, config, *faults)
			require.Equal(t, conformance.Passed, result.Status)
			require.Positive(t, result.Struck["database killed"])
		})
	}
}
