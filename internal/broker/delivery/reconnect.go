package delivery

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// ErrDisconnected tells [KeepRunning] that a session ended because its working connection was closed. Brokers and load
// balancers close idle connections, so a single disconnection is no outage.
var ErrDisconnected = errors.New("the connection was closed")

// KeepRunning calls session again and again until ctx ends, and backs off while the calls fail. The backoff starts
// afresh after a session that returned nil or lasted longer than [retry.MaxOutageDelay].
//
// A session calls markHealthy whenever it has heard from its server, which logs the end of an outage if there was one.
// A session's error is logged as a warning, except that an [ErrDisconnected] is mere information unless it closely
// follows another failure.
func KeepRunning(ctx context.Context, logger *slog.Logger, session func(markHealthy func()) error) {
	failureLog := retry.NewFailureLog(logger, "outbox: a subscription failed; retrying", "outbox: the subscription is back")
	failures := 0
	for retry.Sleep(ctx, retry.OutageDelay(failures)) {
		began := time.Now()
		err := session(failureLog.Recovered)
		if err == nil || time.Since(began) > retry.MaxOutageDelay {
			failures = 0
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		failures++
		if failures == 1 && errors.Is(err, ErrDisconnected) {
			logger.InfoContext(ctx, "outbox: a subscription is reconnecting", "cause", err)
		} else {
			failureLog.Failed(err)
		}
	}
}
