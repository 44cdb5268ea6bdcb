package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func TestAdvancingNeverLowersAFloorAndRewindingNeverRaisesOne(t *testing.T) {
	f := floors{10, 30, 30}
	f.advance(0b011, 20)
	require.Equal(t, floors{20, 30, 30}, f)
	f.rewind(0b011, 25)
	require.Equal(t, floors{20, 25, 30}, f)
}

func TestShardsAreScannedInGroupsOfEqualFloors(t *testing.T) {
	f := floors{50, 0, 50, 7}
	require.Equal(t, []driver.Shards{0b0010, 0b0101}, f.groups(0b0111))
	require.EqualValues(t, 7, f.lowest(0b1101))
}
