package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

// pauses polls whenever a poll is due, and returns the pauses in milliseconds and the time of the last poll.
func pauses(t *testing.T, p *poller, now time.Time, count int) (milliseconds []int64, last time.Time) {
	t.Helper()
	for range count {
		require.True(t, p.begin(now))
		require.False(t, p.begin(now))
		milliseconds = append(milliseconds, p.nextPoll().Sub(now).Milliseconds())
		last, now = now, p.nextPoll()
	}
	return milliseconds, last
}

func TestPollsSlowDownWhileNothingTurnsUpAndSpeedUpWhenSomethingDoes(t *testing.T) {
	p := poller{firstPause: time.Millisecond, longestPause: 10 * time.Millisecond}
	idle, now := pauses(t, &p, epoch, 6)
	require.Equal(t, []int64{1, 2, 4, 8, 10, 10}, idle)

	p.afterScan(driver.Page{}, now)
	require.Equal(t, now.Add(10*time.Millisecond), p.nextPoll())
	p.afterScan(driver.Page{Records: make([]driver.Record, 1)}, now)
	require.Equal(t, now.Add(time.Millisecond), p.nextPoll())

	p.afterScan(driver.Page{More: true}, now)
	busy, _ := pauses(t, &p, now, 2)
	require.Equal(t, []int64{1, 2}, busy)
}

func TestADeadlineOnlyEverBringsAPollForward(t *testing.T) {
	p := poller{firstPause: time.Minute, longestPause: time.Minute}
	p.begin(epoch)
	p.pollBy(epoch.Add(time.Second))
	p.pollBy(epoch.Add(time.Hour))
	p.pollBy(time.Time{})
	require.Equal(t, epoch.Add(time.Second), p.nextPoll())
}
