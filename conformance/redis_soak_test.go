//go:build soak

package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/outbox/outbox/conformance"
)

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
