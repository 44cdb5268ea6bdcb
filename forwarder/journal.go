package forwarder

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// journal is the forwarder's log. However fast things fail, each kind of line is rare.
type journal struct {
	logger                                        *slog.Logger
	database, recording, broker, listener, pruner *retry.FailureLog

	restarts, pauses, resumes, retries, deadLetters, locks rate.Sometimes
	throttles, callbacks                                   rate.Sometimes
	polling                                                sync.Once
}

func newJournal(logger *slog.Logger) *journal {
	j := &journal{
		logger:    logger,
		database:  retry.NewFailureLog(logger, "outbox: a database call failed; retrying", "outbox: database calls succeed again"),
		recording: retry.NewFailureLog(logger, "outbox: published events cannot be recorded; retrying", "outbox: recording again"),
		broker:    retry.NewFailureLog(logger, "outbox: publishing failed; retrying", "outbox: the broker is back"),
		pruner:    retry.NewFailureLog(logger, "outbox: pruning failed; delivery goes on", "outbox: pruning again"),
		listener:  retry.NewFailureLog(logger, "outbox: not listening for notifications; polling meanwhile", "outbox: listening again"),
	}
	for _, kind := range []*rate.Sometimes{&j.restarts, &j.pauses, &j.resumes, &j.retries, &j.deadLetters} {
		kind.First, kind.Interval = 10, 10*time.Second
	}
	j.locks.Interval, j.throttles.Interval, j.callbacks.Interval = 30*time.Second, 30*time.Second, 30*time.Second
	return j
}

func (j *journal) restarting(cause error) {
	j.restarts.Do(func() { j.logger.Warn("outbox: starting afresh from the table", "cause", cause) })
}

func (j *journal) pollingOnly(cause error, interval time.Duration) {
	j.polling.Do(func() { j.logger.Info("outbox: polling only", "cause", cause, "interval", interval) })
}

func (j *journal) owns(shards driver.Shards) {
	j.logger.Info("outbox: relaying", "shards", shards.Len(), "of", driver.ShardCount)
}

func (j *journal) paused(topic, reason string) {
	j.pauses.Do(func() { j.logger.Warn("outbox: topic paused", "topic", topic, "cause", reason) })
}

func (j *journal) resumed(topic string) {
	j.resumes.Do(func() { j.logger.Info("outbox: topic resumed", "topic", topic) })
}

func (j *journal) throttled(cause error) {
	j.throttles.Do(func() { j.logger.Warn("outbox: the broker is throttling this relay; slowing down", "cause", cause) })
}

func (j *journal) deadLetter(letter DeadLetter) {
	j.deadLetters.Do(func() {
		j.logger.Error("outbox: dead letter; see `outbox dead list`", "id", letter.ID, "topic", letter.Topic, "cause", letter.LastError)
	})
}

func (j *journal) callbacksBehind() {
	j.callbacks.Do(func() { j.logger.Warn("outbox: delivery is waiting for OnDeadLetter, which has fallen behind") })
}

func (j *journal) retrying(key driver.Key, failure *driver.Failure) {
	j.retries.Do(func() {
		j.logger.Warn("outbox: event failed; its key waits", "id", failure.Event.ID, "topic", key.Topic,
			"retry_in", failure.RetryIn.Round(time.Millisecond), "cause", failure.Reason)
	})
}

func (j *journal) rowsLocked(cause error) {
	j.locks.Do(func() { j.logger.Warn("outbox: some events cannot be recorded yet", "cause", cause) })
}

func (j *journal) unrecorded() {
	j.logger.Warn("outbox: stopped before recording some published events; they will be sent again")
}
