package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func TestASurplusShardIsNotGainedAgainAndIsHandedOverOnlyWhenIdle(t *testing.T) {
	var o ownership
	gained, shed := o.update(driver.Share{Owned: 0b1111, Fair: 2})
	require.EqualValues(t, 0b1111, gained)
	require.EqualValues(t, 0b0011, shed)

	gained, _ = o.update(driver.Share{Owned: 0b1111, Fair: 4})
	require.Zero(t, gained)
	require.EqualValues(t, 0b1100, o.active())

	require.EqualValues(t, 0b0001, o.takeSurplus(0b0110))
	require.EqualValues(t, 0b0010, o.takeSurplus(0))
	require.Zero(t, o.surplus())
}
