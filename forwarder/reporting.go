package forwarder

import (
	"cmp"
	"maps"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// reportInterval is how stale the figures in a status report may be. Trouble is reported sooner.
	reportInterval = 3 * time.Second
	// lagPeriod is half of the time that those figures cover.
	lagPeriod = 30 * time.Second
	// maxReportedTopics bounds a report, and the memory behind it.
	maxReportedTopics = 2000
)

// reporting is the schedule's state for telling operators how it is getting on.
type reporting struct {
	brokerError string
	// throttle is the broker's last request to slow down, which came at throttledAt.
	throttle    error
	throttledAt time.Time
	// readError and recordErrors are the results of the last such calls to the store.
	readError    error
	recordErrors [recorders]error
	// periods holds the lags of the one before and the one under way.
	periods    [2]lagsSince
	lastReport driver.Report
	reportedAt time.Time
}

type lagsSince struct {
	start time.Time
	lags  map[string]driver.Histogram
}

func (s *schedule) note(result *error, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*result = err
}

// countLags takes acknowledged events of one key.
func (s *schedule) countLags(events []*event, now time.Time) {
	s.rotatePeriods(now)
	lags, topic := s.periods[1].lags, events[0].Topic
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

func (s *schedule) rotatePeriods(now time.Time) {
	if current := s.periods[1]; now.Sub(current.start) >= lagPeriod {
		s.periods = [2]lagsSince{current, {now, map[string]driver.Histogram{}}}
		if current.start.IsZero() {
			s.periods[0].start = now
		}
	}
}

// takeReport returns a report if one is due. An idle relay has none.
func (s *schedule) takeReport(now time.Time) (driver.Report, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rotatePeriods(now)
	report := driver.Report{Paused: map[string]string{}, Lags: map[string]driver.Histogram{}}
	if len(s.keys) > 0 {
		report.BrokerError = s.brokerError
		if s.throttle != nil && now.Sub(s.throttledAt) < lagPeriod {
			report.Throttled = retry.Reason(s.throttle)
		}
	}
	if err := cmp.Or(s.readError, cmp.Or(s.recordErrors[:]...)); err != nil {
		report.DatabaseError = retry.Reason(err)
	} else if s.lockedCount > 0 && !s.hasRoom() {
		report.DatabaseError = "its buffer is full of published events whose rows an open transaction has locked"
	}
	for topic, l := range s.lanes {
		if l.paused && len(report.Paused) < maxReportedTopics {
			report.Paused[topic] = l.reason
		}
	}
	changed := report.BrokerError != s.lastReport.BrokerError || report.DatabaseError != s.lastReport.DatabaseError ||
		report.Throttled != s.lastReport.Throttled || !maps.Equal(report.Paused, s.lastReport.Paused)
	hasFigures := len(s.periods[0].lags)+len(s.periods[1].lags)+len(s.lastReport.Lags) > 0
	if !changed && (!hasFigures || now.Sub(s.reportedAt) < reportInterval) {
		return report, false
	}
	report.Seconds = max(now.Sub(s.periods[0].start), time.Second).Seconds()
	for _, period := range s.periods {
		for topic, lags := range period.lags {
			if report.Lags[topic] == nil {
				report.Lags[topic] = driver.Histogram{}
			}
			report.Lags[topic].Merge(lags)
		}
	}
	s.lastReport, s.reportedAt = report, now
	return report, true
}
