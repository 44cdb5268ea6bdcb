package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// mutes gives a listener notifications at an interval, apart from while it is muted, and returns each mute
// in milliseconds, and the time at the end.
func mutes(l *listener, now time.Time, interval time.Duration, count int) (milliseconds []int64, end time.Time) {
	for range count {
		now = now.Add(interval)
		if mute := l.hear(now); mute > 0 {
			milliseconds, now = append(milliseconds, mute.Milliseconds()), now.Add(mute)
		}
	}
	return milliseconds, now
}

func TestLightTrafficIsNeverMuted(t *testing.T) {
	l := newListener()
	spells, _ := mutes(l, epoch, heavyTrafficGap+time.Millisecond, 1000)
	require.Empty(t, spells)
	require.True(t, l.notified.take())
}

func TestHeavyTrafficIsMutedForAsLongAsItHasLasted(t *testing.T) {
	l := newListener()
	spells, now := mutes(l, epoch, time.Millisecond, 8*trafficSample)
	require.Equal(t, []int64{16, 48, 112, 240, 496, 1000, 1000}, spells)
	require.Equal(t, now, l.outlook.Load().mutedUntil)

	spells, _ = mutes(l, now.Add(time.Second), time.Millisecond, 2*trafficSample)
	require.Equal(t, []int64{16}, spells, "a lull starts the count again")
}
