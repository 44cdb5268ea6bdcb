package forwarder

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// relayLog writes the forwarder's log lines. However fast things fail, each kind of line is rare: a line that comes too
// soon after others of its kind is dropped.
type relayLog struct {
	logger *slog.Logger
	// Each of these logs that one activity is failing, and then that it works again.
	database, acknowledging, listener, pruner, due, tables *retry.FailureLog
	// outlets has one for each transport that is driven by itself, so that one's success does not end another's outage.
	outlets []*retry.FailureLog

	// Each of these limits how often one kind of line is logged.
	restarts, pauses, resumes, retries, deadLetters rate.Sometimes
	locks, throttles, callbacks                     rate.Sometimes
	polling                                         sync.Once
}

func newRelayLog(logger *slog.Logger, outlets int) *relayLog {
	activity := func(failure, success string) *retry.FailureLog { return retry.NewFailureLog(logger, failure, success) }
	l := &relayLog{
		logger:        logger,
		database:      activity("outbox: a database call failed; retrying", "outbox: database calls succeed again"),
		acknowledging: activity("outbox: published events cannot be recorded; retrying", "outbox: recording again"),
		pruner:        activity("outbox: pruning failed; delivery goes on", "outbox: pruning again"),
		due:           activity("outbox: scheduled events cannot be enqueued; retrying", "outbox: enqueueing due events again"),
		tables:        activity("outbox: a tenant cannot be served; retrying", "outbox: the tenant is served again"),
		listener:      activity("outbox: not listening for notifications; polling meanwhile", "outbox: listening again"),
	}
	for range outlets {
		l.outlets = append(l.outlets, activity("outbox: publishing failed; retrying", "outbox: the broker is back"))
	}
	// These lines each tell of a different restart, topic or event, so the first few are all worth having.
	for _, kind := range []*rate.Sometimes{&l.restarts, &l.pauses, &l.resumes, &l.retries, &l.deadLetters} {
		kind.First = 10
		kind.Interval = 10 * time.Second
	}
	for _, kind := range []*rate.Sometimes{&l.locks, &l.throttles, &l.callbacks} {
		kind.Interval = 30 * time.Second
	}
	return l
}

func (l *relayLog) restarting(cause error) {
	l.restarts.Do(func() { l.logger.Warn("outbox: starting afresh from the table", "cause", cause) })
}

func (l *relayLog) pollingOnly(cause error, interval time.Duration) {
	l.polling.Do(func() { l.logger.Info("outbox: polling only", "cause", cause, "interval", interval) })
}

func (l *relayLog) owns(shards driver.Shards) {
	l.logger.Info("outbox: relaying", "shards", shards.Len(), "of", driver.ShardCount)
}

func (l *relayLog) paused(topic, reason string) {
	l.pauses.Do(func() { l.logger.Warn("outbox: topic paused", "topic", topic, "cause", reason) })
}

func (l *relayLog) resumed(topic string) {
	l.resumes.Do(func() { l.logger.Info("outbox: topic resumed", "topic", topic) })
}

func (l *relayLog) throttled(cause error) {
	l.throttles.Do(func() { l.logger.Warn("outbox: the broker is throttling this relay; slowing down", "cause", cause) })
}

func (l *relayLog) deadLetter(letter DeadLetter) {
	l.deadLetters.Do(func() {
		l.logger.Error("outbox: dead letter; see `outbox dead list`",
			"id", letter.ID, "topic", letter.Topic, "cause", letter.LastError)
	})
}

func (l *relayLog) callbacksBehind() {
	l.callbacks.Do(func() { l.logger.Warn("outbox: delivery is waiting for OnDeadLetter, which has fallen behind") })
}

func (l *relayLog) retrying(key driver.Key, failure *driver.Failure) {
	l.retries.Do(func() {
		l.logger.Warn("outbox: event failed; its key waits", "id", failure.Event.ID, "topic", key.Topic,
			"retry_in", failure.RetryIn.Round(time.Millisecond), "cause", failure.Reason)
	})
}

func (l *relayLog) rowsLocked(cause error) {
	l.locks.Do(func() { l.logger.Warn("outbox: some events cannot be recorded yet", "cause", cause) })
}

func (l *relayLog) gaveUpAcknowledging() {
	l.logger.Warn("outbox: stopped before recording some published events; they will be sent again")
}
