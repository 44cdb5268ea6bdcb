package forwarder

// When the table is polled.
//
// A notification from the database prompts a poll. Usually that one poll is enough, and the page that it returns says so:
// the next commit will notify too. The relay then waits for that, or for PollInterval.
//
// But of the transactions that commit together only one notifies, and the others may be a moment behind it. And
// some databases and connections carry no notifications at all. In those cases the relay waits as long as it has been
// since anything happened. So the pauses double, from pollSpacing up to PollInterval.
// A scan that was cut short by its limit on events or bytes is followed by no pause.

import (
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// pollSpacing is the least pause between polls, unless there is a backlog. Under heavy traffic it gathers several
// events into each read and each publish, at the price of delaying an event by about half of this. Go's timers wake an idle
// process in whole milliseconds, so a small change matters: at 1,000 events a second, 1 ms costs a third more CPU than 2 ms
// does, and 2 ms makes the median delay 1.5 ms longer.
const pollSpacing = 1400 * time.Microsecond

// poller decides when the next poll is due. A poll scans every topic once.
type poller struct {
	firstPause, longestPause time.Duration

	// The latest scan ended at scannedAt, and the next poll is due at dueAt. A zero dueAt means at once.
	scannedAt, dueAt time.Time
	// notifiedAt is the time of the latest notification, and activeAt is that or the time when a scan last found events.
	notifiedAt, activeAt time.Time
	// outlook came with the latest notification, and says whether others can follow.
	outlook outlook
}

func newPoller(config Config) poller {
	return poller{firstPause: config.firstPollPause, longestPause: config.PollInterval}
}

// begin reports whether a poll is due. If so, the caller must poll, and pass each page to afterScan.
func (p *poller) begin(now time.Time) bool {
	if now.Before(p.dueAt) {
		return false
	}
	p.dueAt = now.Add(p.longestPause)
	return true
}

func (p *poller) nextPoll() time.Time { return p.dueAt }

// pollNow makes a poll due at once.
func (p *poller) pollNow() { p.dueAt = time.Time{} }

// pollBy brings the next poll forward to a deadline, unless the deadline is zero or the poll is due before it anyway.
func (p *poller) pollBy(deadline time.Time) {
	if !deadline.IsZero() && deadline.Before(p.dueAt) {
		p.dueAt = deadline
	}
}

// noteNotification makes a poll due as soon as pollSpacing allows.
func (p *poller) noteNotification(now time.Time, next outlook) {
	p.notifiedAt, p.activeAt, p.outlook = now, now, next
	p.pollBy(p.scannedAt.Add(pollSpacing))
}

// afterScan brings the next poll forward, unless a notification can be counted on to do that.
func (p *poller) afterScan(page driver.Page, now time.Time) {
	p.scannedAt = now
	if len(page.Records) > 0 {
		p.activeAt = now
	}
	// The database cannot tell whether its notifications reach this relay, or whether the writers have them switched off.
	notificationsWork := !p.outlook.isDeaf && now.Sub(p.notifiedAt) < p.longestPause
	switch {
	case page.More:
		p.pollNow()
	case now.Before(p.outlook.mutedUntil):
		p.pollBy(now.Add(pollSpacing))
	case !page.WillNotify || !notificationsWork:
		p.pollBy(now.Add(min(max(now.Sub(p.activeAt), p.firstPause), p.longestPause)))
	}
}
