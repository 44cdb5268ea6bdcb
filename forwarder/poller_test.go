package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

var (
	oneEvent      = driver.Page{Records: make([]driver.Record, 1)}
	oneWillNotify = driver.Page{Records: oneEvent.Records, WillNotify: true}
)

func newTestPoller() *poller {
	return &poller{firstPause: 2 * time.Millisecond, longestPause: 20 * time.Millisecond}
}

// pauses answers each poll with the next page, starting at now, and returns the pause after each in milliseconds.
func pauses(t *testing.T, p *poller, now time.Time, pages ...driver.Page) (milliseconds []int64) {
	t.Helper()
	for _, page := range pages {
		require.True(t, p.begin(now))
		require.False(t, p.begin(now))
		p.afterScan(page, now)
		pause := max(0, p.nextPoll().Sub(now))
		milliseconds, now = append(milliseconds, pause.Milliseconds()), now.Add(pause)
	}
	return milliseconds
}

func TestPollsSlowDownWhileNothingTurnsUpAndSpeedUpWhenSomethingDoes(t *testing.T) {
	var none driver.Page
	require.Equal(t, []int64{2, 2, 4, 8, 16, 20, 20, 2, 0},
		pauses(t, newTestPoller(), epoch, oneEvent, none, none, none, none, none, none, oneEvent, driver.Page{More: true}))
}

func TestANotificationCostsOnePollUnlessAnotherWriterWasCommitting(t *testing.T) {
	p := newTestPoller()
	p.noteNotification(epoch, outlook{})
	require.Equal(t, []int64{20}, pauses(t, p, epoch, oneWillNotify))

	now := epoch.Add(5 * time.Millisecond)
	p.noteNotification(now, outlook{})
	require.Equal(t, []int64{2, 20}, pauses(t, p, now, oneEvent, oneWillNotify))
}

func TestAPromiseToNotifyCountsForNothingWhileNoNotificationComes(t *testing.T) {
	p := newTestPoller()
	p.noteNotification(epoch, outlook{})
	require.Equal(t, []int64{20, 2, 2}, pauses(t, p, epoch, oneWillNotify, oneWillNotify, oneWillNotify))

	p = newTestPoller()
	p.noteNotification(epoch, outlook{isDeaf: true})
	require.Equal(t, []int64{2}, pauses(t, p, epoch, oneWillNotify))
}

func TestNotificationsInQuickSuccessionShareAPoll(t *testing.T) {
	p := newTestPoller()
	p.noteNotification(epoch, outlook{})
	pauses(t, p, epoch, oneWillNotify)
	p.noteNotification(epoch.Add(pollSpacing/2), outlook{})
	require.Equal(t, epoch.Add(pollSpacing), p.nextPoll())
}

func TestPollsStayFrequentWhileNotificationsAreMuted(t *testing.T) {
	p, none := newTestPoller(), driver.Page{WillNotify: true}
	p.noteNotification(epoch, outlook{mutedUntil: epoch.Add(pollSpacing * 7 / 2)})
	spacing := pollSpacing.Milliseconds()
	require.Equal(t, []int64{spacing, spacing, spacing, spacing, 20}, pauses(t, p, epoch, none, none, none, none, none))
}

func TestADeadlineOnlyEverBringsAPollForward(t *testing.T) {
	p := poller{firstPause: time.Minute, longestPause: time.Minute}
	p.begin(epoch)
	p.pollBy(epoch.Add(time.Second))
	p.pollBy(epoch.Add(time.Hour))
	p.pollBy(time.Time{})
	require.Equal(t, epoch.Add(time.Second), p.nextPoll())
}
