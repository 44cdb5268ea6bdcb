//go:build soak

package scenario_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestOrderAndCrashScenariosPassOnThreeTenantsAtOnce(t *testing.T) {
	testenv.Slow(t)
	for _, name := range []string{
		"concurrent writers", "hot key", "relays join and leave", "relay killed", "relay frozen",
		"crash between acknowledgements", "partly accepted batch", "database replies lost",
	} {
		t.Run(name, func(t *testing.T) {
			config := configFor(t, redistest.Shared(t).URL())
			config.Neighbours, config.Events = 2, 200
			verdict, err := scenario.Run(t.Context(), config, scenario.Named(name))
			require.NoError(t, err)
			require.GreaterOrEqual(t, verdict.Delivered, config.Events)
		})
	}
}
