package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func TestTheFullerTheBudgetTheLessATenantMayRead(t *testing.T) {
	const limit = 1 << 20
	b := &budget{limit: limit}
	holding := func(events, bytes int) *budgetShare {
		share := &budgetShare{budget: b}
		share.hold(events, bytes)
		return share
	}
	busy, light, empty := holding(0, limit/4), holding(1, 10), holding(0, 0)
	full := driver.Limits{Events: 1000, Bytes: limit / 16}
	requireReads := func(wantRoom []bool, want driver.Limits) {
		t.Helper()
		require.Equal(t, wantRoom, []bool{busy.hasRoom(), light.hasRoom(), empty.hasRoom()})
		before, limits := b.inUse(), full
		empty.beginRead(&limits)
		require.Equal(t, want, limits)
		require.Equal(t, before+full.Bytes, b.inUse(), "its last event may be of any size")
		empty.endRead()
		require.Equal(t, before, b.inUse())
	}
	requireReads([]bool{true, true, true}, full)
	stuck := []*budgetShare{holding(1, 100*limit)} // One huge event counts as a quarter.
	requireReads([]bool{false, true, true}, driver.Limits{Events: 9, Bytes: limit / 256})
	stuck = append(stuck, holding(1, limit), holding(1, limit))
	requireReads([]bool{false, false, true}, driver.Limits{Events: 1, Bytes: full.Bytes})
	for _, share := range stuck {
		share.close()
	}
	require.Equal(t, limit/4+10+eventOverhead, b.inUse())
}
