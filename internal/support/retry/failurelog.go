package retry

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// FailureLog logs the failures and recoveries of one activity, such as publishing, without flooding the log. It is safe
// for concurrent use.
//
// A lasting failure is logged twice a minute. The first failure after a logged recovery is always logged, so the last
// line never claims a recovery that is over. When failures and successes alternate quickly, the number of lines is
// limited by leaving recoveries out.
type FailureLog struct {
	logger          *slog.Logger
	failureMessage  string
	recoveryMessage string
	recoveries      *rate.Limiter

	mu sync.Mutex
	// isFailing is whether the last line was a failure. It is written under mu, and is atomic so that a success needs no lock.
	isFailing       atomic.Bool
	failureLoggedAt time.Time
}

const (
	// logInterval is how often a lasting failure is logged. It is also how often a recovery may be logged, once
	// recoveryBurst of them have been logged in quick succession.
	logInterval   = 30 * time.Second
	recoveryBurst = 3
)

// NewFailureLog returns a log that writes failureMessage as a warning, and recoveryMessage as information.
func NewFailureLog(logger *slog.Logger, failureMessage, recoveryMessage string) *FailureLog {
	return &FailureLog{
		logger:          logger,
		failureMessage:  failureMessage,
		recoveryMessage: recoveryMessage,
		recoveries:      rate.NewLimiter(rate.Every(logInterval), recoveryBurst),
	}
}

// Failed logs a failure with its cause, unless the last line is a failure from less than 30 seconds ago.
func (l *FailureLog) Failed(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasFailing := l.isFailing.Swap(true)
	if !wasFailing || time.Since(l.failureLoggedAt) >= logInterval {
		l.failureLoggedAt = time.Now()
		l.logger.Warn(l.failureMessage, "cause", cause)
	}
}

// Recovered logs a recovery if the last line was a failure. Call it after every success: it is cheap, and a recovery
// that the rate limit leaves out is logged by a later call.
func (l *FailureLog) Recovered() {
	if !l.isFailing.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isFailing.Load() && l.recoveries.Allow() {
		l.isFailing.Store(false)
		l.logger.Info(l.recoveryMessage)
	}
}
