package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

const testBudget = 1 << 20

func holding(b *budget, bytes int) *budgetShare {
	share := b.newShare(newSignal())
	share.hold(0, bytes)
	return share
}

func TestBusyTenantsLeaveHalfOfTheBudgetForSmallReads(t *testing.T) {
	b := &budget{limit: testBudget}
	busy, quiet := holding(b, testBudget/4), holding(b, 0)
	require.True(t, busy.hasRoom())
	holding(b, 100*testBudget) // One huge event counts as a quarter.
	require.False(t, busy.hasRoom())
	require.True(t, quiet.hasRoom())

	limits := driver.Limits{Events: 1000, Bytes: testBudget / 16}
	quiet.beginRead(&limits)
	require.Equal(t, driver.Limits{Events: 9, Bytes: testBudget / 256}, limits)
	require.Equal(t, testBudget/2+testBudget/16, b.used, "its last event may be of any size")
	quiet.hold(2, 10)
	quiet.endRead()
	require.Equal(t, testBudget/2+10+2*eventOverhead, b.used)
}

func TestTenantsThatFindNoRoomAreWokenInTurn(t *testing.T) {
	b := &budget{limit: testBudget}
	var full []*budgetShare
	for range 4 {
		full = append(full, holding(b, testBudget))
	}
	gone, first, second := holding(b, 0), holding(b, 0), holding(b, 0)
	for _, share := range []*budgetShare{gone, first, first, second} {
		require.False(t, share.hasRoom())
	}
	gone.close()
	full[0].close()
	require.Equal(t, []bool{false, true, false}, []bool{gone.wake.take(), first.wake.take(), second.wake.take()})
	require.True(t, first.hasRoom())
	full[1].hold(0, 1)
	require.Equal(t, []bool{false, true}, []bool{first.wake.take(), second.wake.take()})
}
