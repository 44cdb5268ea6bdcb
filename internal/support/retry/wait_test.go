package retry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBackoffDoublesWithJitterUpToItsCap(t *testing.T) {
	require.Zero(t, Delay(0, time.Second, time.Minute))
	for failures, around := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 5: 16 * time.Second, 1 << 30: 48 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := Delay(failures, time.Second, time.Minute)
			require.InEpsilon(t, around, delay, 0.2501)
			require.LessOrEqual(t, delay, time.Minute)
			seen[delay] = true
		}
		require.Greater(t, len(seen), 50)
	}
}
