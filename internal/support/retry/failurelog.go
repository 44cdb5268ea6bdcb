package retry

import (
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// FailureLog logs that something is failing, at most twice a minute, and that it has recovered.
// A failure after a recovery is always logged, so the log never ends on good news that is
// untrue. When the two alternate quickly, it is the recoveries that are held back.
type FailureLog struct {
	logger           *slog.Logger
	failure, success string
	recoveries       *rate.Limiter

	// isFailing is whether the last line was a failure. It is set under mu.
	isFailing atomic.Bool
	mu        sync.Mutex
	loggedAt  time.Time
}

const troubleInterval = 30 * time.Second

// NewFailureLog takes the two lines to log.
func NewFailureLog(logger *slog.Logger, failure, success string) *FailureLog {
	return &FailureLog{logger: logger, failure: failure, success: success, recoveries: rate.NewLimiter(rate.Every(troubleInterval), 3)}
}

// Failed notes a failure.
func (t *FailureLog) Failed(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isFailing.Swap(true) || time.Since(t.loggedAt) >= troubleInterval {
		t.loggedAt = time.Now()
		t.logger.Warn(t.failure, "cause", cause)
	}
}

// Recovered notes a success.
func (t *FailureLog) Recovered() {
	if !t.isFailing.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isFailing.Load() && t.recoveries.Allow() {
		t.isFailing.Store(false)
		t.logger.Info(t.success)
	}
}

// Reason makes an error fit to store, whatever bytes a broker or a handler put in it.
func Reason(cause error) string { return Sanitize(cause.Error()) }

// Sanitize cuts a stranger's text to about a kilobyte of UTF-8 without NUL.
func Sanitize(text string) string {
	const maxBytes, replacement = 1024, "\uFFFD"
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxBytes)], replacement), "\x00", replacement)
}
