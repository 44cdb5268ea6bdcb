package inbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/support/retry"
)

// Each subscription stores a report every second. That is how `outbox consumers`, status, the doctor and the
// metrics see a consumer, and the answer is how an operator's request to park a message reaches it.

const (
	heartbeatInterval = time.Second
	// heartbeatLease is how long after its last report a subscription is taken for dead. The messages that
	// it had marked wait that long.
	heartbeatLease = 5 * time.Second
	// lagInterval is how often the broker is asked how far behind the consumer is.
	lagInterval = 5 * time.Second
	// leaveTimeout bounds a call to the database that is made even during a shutdown.
	leaveTimeout = 2 * time.Second
)

var processName = sync.OnceValue(func() string {
	host, _ := os.Hostname() // Without it, the process's id is still of some use.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
})

func (s *subscription) reportRegularly(ctx context.Context) {
	for retry.Sleep(ctx, heartbeatInterval) {
		s.heartbeat(ctx)
	}
}

func (s *subscription) heartbeat(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	parkID, err := s.stored.Heartbeat(limited, s.activity.report(), heartbeatLease)
	if parkID != uuid.Nil {
		s.activity.requestPark(parkID)
	}
	if err == nil {
		err = s.marks.removeLeftBehind(limited)
	}
	if err == nil {
		s.upkeepLog.Recovered()
	} else if ctx.Err() == nil {
		s.upkeepLog.Failed(err)
	}
}

// leave ends the subscription's row. If that fails, the row expires, and its marks make suspects of innocent messages.
func (s *subscription) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = s.stored.Leave(ctx, s.activity.report())
}

// readLagRegularly reports no lag while the broker cannot tell it. The subscriber logs what is wrong with the broker.
func (s *subscription) readLagRegularly(ctx context.Context) {
	for pause := time.Duration(0); s.lagReader != nil && retry.Sleep(ctx, pause); pause = lagInterval {
		lag, err := withTimeout(ctx, func(ctx context.Context) (int64, error) {
			return s.lagReader.Lag(ctx, cmp.Or(s.terms.Consumer, s.config.Consumer), s.topic)
		})
		if err != nil {
			s.activity.noteLag(nil)
		} else {
			s.activity.noteLag(&lag)
		}
	}
}
