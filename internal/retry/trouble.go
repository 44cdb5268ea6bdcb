package retry

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Trouble logs that something is failing, at most twice a minute, and that it has recovered.
type Trouble struct {
	logger           *slog.Logger
	failure, success string
	often            rate.Sometimes
	reported         atomic.Bool
}

// NewTrouble takes the two lines to log.
func NewTrouble(logger *slog.Logger, failure, success string) *Trouble {
	return &Trouble{logger: logger, failure: failure, success: success, often: rate.Sometimes{Interval: 30 * time.Second}}
}

// Failed notes a failure.
func (t *Trouble) Failed(cause error) {
	t.often.Do(func() {
		t.reported.Store(true)
		t.logger.Warn(t.failure, "cause", cause)
	})
}

// Recovered notes a success.
func (t *Trouble) Recovered() {
	if t.reported.Swap(false) {
		t.logger.Info(t.success)
	}
}

// Reason makes an error fit to store, whatever bytes a broker or a handler put in it.
func Reason(cause error) string { return Storable(cause.Error()) }

// Storable cuts a stranger's text to about a kilobyte of UTF-8 without NUL.
func Storable(text string) string {
	const maxBytes, replacement = 1024, "\uFFFD"
	return strings.ReplaceAll(strings.ToValidUTF8(text[:min(len(text), maxBytes)], replacement), "\x00", replacement)
}
