package forwarder

import (
	"cmp"
	"maps"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// reportInterval is how stale the figures in a status report may be. An error that appears, changes or
	// clears is reported sooner.
	reportInterval = 3 * time.Second
	// lagPeriod is the length of each period in which lags, the times from enqueue to publish, are
	// gathered. A report covers the period under way and the one before it.
	lagPeriod = 30 * time.Second
	// throttleMemory is how long a broker's request to slow down stays in the reports.
	throttleMemory = 30 * time.Second
	// maxReportedTopics bounds the size of a report, and the memory behind it.
	maxReportedTopics = 2000
)

// statistics gathers the reports that a relay leaves in the store for `outbox status`. Nothing in it affects delivery.
type statistics struct {
	// previous and current hold the lags, from enqueue to publish, of the last two periods.
	previous, current periodLags
	// throttle is the broker's last request to slow down, which came at throttledAt.
	throttle    error
	throttledAt time.Time
	// readError and ackErrors are the results of the latest calls to the store by the reader, the goroutine
	// that reads events, and by each acknowledger, a goroutine that records events as published. They are
	// kept apart so that one goroutine's success does not hide another's failure.
	readError error
	ackErrors [acknowledgers]error

	lastReport driver.Report
	reportedAt time.Time
}

type periodLags struct {
	start   time.Time
	byTopic map[string]driver.Histogram
}

// conditions is what a report needs to know of the relay's state at that moment.
type conditions struct {
	// hasUnpublished is whether any event is waiting for the broker. If none is, the broker's trouble is not reported.
	hasUnpublished bool
	// outageReason is why the broker seems to be down, or "".
	outageReason string
	// isBlockedByLocks is whether the relay's in-memory buffer is full, and some of its events cannot be
	// recorded as published because another transaction has locked their rows.
	isBlockedByLocks bool
	// paused maps each topic that is paused, because the broker fails its events, to the error text.
	paused map[string]string
}

func (s *statistics) noteRead(result error) { s.readError = result }

func (s *statistics) noteAck(acknowledger int, result error) { s.ackErrors[acknowledger] = result }

func (s *statistics) noteThrottle(cause error, now time.Time) {
	s.throttle = cause
	s.throttledAt = now
}

// notePublished counts the lags of events that have just been published, which must all be of one topic.
func (s *statistics) notePublished(events []*event, now time.Time) {
	s.rotate(now)
	lags, topic := s.current.byTopic, events[0].Topic
	if lags[topic] == nil {
		if len(lags) >= maxReportedTopics {
			return
		}
		lags[topic] = driver.Histogram{}
	}
	for _, e := range events {
		lags[topic].Add(now.Sub(e.queuedAt))
	}
}

// rotate starts a new period if the current one is over, or if there is none yet.
func (s *statistics) rotate(now time.Time) {
	if now.Sub(s.current.start) < lagPeriod {
		return
	}
	s.previous = s.current
	s.current = periodLags{start: now, byTopic: map[string]driver.Histogram{}}
	if s.previous.start.IsZero() {
		s.previous.start = now
	}
}

// takeReport returns a report, or false if none is due. A report is due when the relay's trouble has
// changed, or when there are lags to report and reportInterval has passed.
func (s *statistics) takeReport(state conditions, now time.Time) (driver.Report, bool) {
	s.rotate(now)
	report := s.describeTrouble(state, now)
	hasFigures := len(s.previous.byTopic)+len(s.current.byTopic)+len(s.lastReport.Lags) > 0
	areFiguresStale := hasFigures && now.Sub(s.reportedAt) >= reportInterval
	if !areFiguresStale && hasSameTrouble(report, s.lastReport) {
		return driver.Report{}, false
	}
	report.Seconds = max(now.Sub(s.previous.start), time.Second).Seconds()
	report.Lags = map[string]driver.Histogram{}
	for _, period := range []periodLags{s.previous, s.current} {
		for topic, lags := range period.byTopic {
			if report.Lags[topic] == nil {
				report.Lags[topic] = driver.Histogram{}
			}
			report.Lags[topic].Merge(lags)
		}
	}
	s.lastReport = report
	s.reportedAt = now
	return report, true
}

// describeTrouble returns a report that says what is wrong, and has no figures.
func (s *statistics) describeTrouble(state conditions, now time.Time) driver.Report {
	report := driver.Report{Paused: state.paused}
	if state.hasUnpublished {
		report.BrokerError = state.outageReason
		if s.throttle != nil && now.Sub(s.throttledAt) < throttleMemory {
			report.Throttled = retry.Reason(s.throttle)
		}
	}
	if err := cmp.Or(s.readError, cmp.Or(s.ackErrors[:]...)); err != nil {
		report.DatabaseError = retry.Reason(err)
	} else if state.isBlockedByLocks {
		report.DatabaseError = "its buffer is full of published events whose rows an open transaction has locked"
	}
	return report
}

func hasSameTrouble(a, b driver.Report) bool {
	return a.BrokerError == b.BrokerError && a.DatabaseError == b.DatabaseError && a.Throttled == b.Throttled &&
		maps.Equal(a.Paused, b.Paused)
}
