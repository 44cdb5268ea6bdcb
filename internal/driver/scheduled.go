package driver

import (
	"context"
	"time"
)

// A scheduled event, one with an [outbox.Schedule], is kept apart from the pending events and has no sequence. Once it
// is due, any relay enqueues it: one transaction removes it there and makes it pending. A cancel removes it too,
// so only one of the two can succeed.

// Scheduling is the role that changes the events which are not due yet.
type Scheduling interface {
	// Cancel removes the event of a name in the application's transaction, and reports whether there was one. If that
	// is being enqueued, Cancel waits and returns false. While tx is open, the event is not enqueued.
	Cancel(ctx context.Context, tx Tx, name string) (bool, error)
	CountScheduled(ctx context.Context, selection Selection) (int64, error)
	// CancelScheduled removes the selected events in short steps, and returns their number.
	CancelScheduled(ctx context.Context, selection Selection) (int64, error)
	// BringForward changes every event as if it had been scheduled that much earlier. It serves users' tests.
	BringForward(ctx context.Context, by time.Duration) error
}

// ScheduleHorizon is how soon an event must be due for its commit to bring a notification. A relay
// must look more often than this, to learn of the other events in time.
const ScheduleHorizon = 10 * time.Second

// DueBatch is the result of [Source.EnqueueDue].
type DueBatch struct {
	// Last is the highest sequence that an event was given, or 0 if none was enqueued.
	Last int64
	// More is true if the batch reached a limit, so that further events may be due.
	More bool
	// NextIn is how long it is until the next event comes due, and at most [ScheduleHorizon].
	NextIn time.Duration
}

// ScheduledCount describes the scheduled events for a status report. Its fields are those of store.ScheduledStatus.
type ScheduledCount struct {
	Waiting, Overdue int64
	Estimated        bool
	OverdueSeconds   float64
}
