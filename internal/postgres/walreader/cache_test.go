package walreader

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

// Whatever is added, removed and evicted, an offer has every pending event above its floor.
func TestTheCacheIsCompleteAboveItsBaseAndWithinItsCap(t *testing.T) {
	for seed := range uint64(30) {
		random, c, pending := rand.New(rand.NewPCG(seed, 0)), newCache(5000), []int64{}
		offers := 0
		for step := range int64(100) {
			// Transactions commit out of order.
			for _, place := range random.Perm(3) {
				sequence := 3*step + int64(place) + 1
				c.add([]driver.Record{{Ref: driver.Ref{Sequence: sequence}, Size: random.IntN(500)}}, 0)
				pending = append(pending, sequence)
			}
			slices.Sort(pending)
			for range min(random.IntN(6), len(pending)) {
				at := random.IntN(len(pending))
				c.remove([]driver.Ref{{Sequence: pending[at]}})
				pending = slices.Delete(pending, at, at+1)
			}
			bytes := 0
			for _, record := range c.records {
				bytes += cost(*record)
			}
			require.Equal(t, bytes, c.bytes)
			require.LessOrEqual(t, bytes, c.maxBytes)

			floor := max(0, 3*step-random.Int64N(30))
			if o, covered := c.offerFor(driver.Scan{Floor: floor, Except: true, Limits: driver.Limits{Events: 1000, Bytes: 1 << 20}}); covered {
				got := []int64{}
				for _, record := range o.records {
					got = append(got, record.Sequence)
				}
				from, _ := slices.BinarySearch(pending, floor+1)
				require.Equal(t, pending[from:], got, "seed %d", seed)
				offers++
			}
		}
		require.Positive(t, offers)
	}
}
