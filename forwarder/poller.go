package forwarder

// When the table is polled.
//
// The database's notifications are only hints: of the transactions that commit together only one notifies, and the others may
// be a moment behind it. So after a notification, or a scan that found events, the relay polls again soon, and then doubles
// the pause for as long as it finds nothing. With the default settings the pauses are 1, 2, 4 and so on to 128 ms, and then
// 250 ms until something happens. A scan that was cut short by its limit on events or bytes is followed by no pause.

import (
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// defaultFirstPollPause is the pause after a notification, or after a scan that found events. A shorter one
// finds the events that sent no notification sooner, and each halving costs one more scan that finds nothing.
const defaultFirstPollPause = time.Millisecond

// poller decides when the next poll is due. A poll scans every topic once.
type poller struct {
	firstPause, longestPause time.Duration

	// pause is the wait before the next poll, which is due at dueAt. A zero dueAt means at once.
	pause time.Duration
	dueAt time.Time
}

func newPoller(config Config) poller {
	return poller{firstPause: config.firstPollPause, longestPause: config.PollInterval}
}

// begin reports whether a poll is due. If so, the caller must poll, and the next poll is due after a longer pause.
func (p *poller) begin(now time.Time) bool {
	if now.Before(p.dueAt) {
		return false
	}
	p.pause = min(max(2*p.pause, p.firstPause), p.longestPause)
	p.dueAt = now.Add(p.pause)
	return true
}

func (p *poller) nextPoll() time.Time { return p.dueAt }

// pollNow makes a poll due at once, and leaves the pauses after it as long as they were.
func (p *poller) pollNow() { p.dueAt = time.Time{} }

// pollBy brings the next poll forward to a deadline, unless the deadline is zero or the poll is due before it anyway.
func (p *poller) pollBy(deadline time.Time) {
	if !deadline.IsZero() && deadline.Before(p.dueAt) {
		p.dueAt = deadline
	}
}

// hurry makes a poll due at once, and starts the pauses again from the shortest.
func (p *poller) hurry() {
	p.pollNow()
	p.pause = 0
}

// afterScan brings the next poll forward if the scan found events or was cut short.
func (p *poller) afterScan(page driver.Page, now time.Time) {
	switch soon := now.Add(p.firstPause); {
	case page.More:
		p.hurry()
	case len(page.Records) > 0 && p.dueAt.After(soon):
		p.dueAt = soon
		p.pause = p.firstPause
	}
}
