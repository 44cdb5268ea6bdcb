package inbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// marks stores one subscription's marks. A mark is a row that says that the subscription has a message in hand. One that
// outlives its process makes the message a suspect in a crash, and a live one keeps other processes from the message.
// It logs its failures, and is safe for concurrent use.
type marks struct {
	stored driver.Subscription
	log    *retry.FailureLog

	mu sync.Mutex
	// firstLeft is how many more messages count as the subscription's first.
	firstLeft int
	// uncleared has the messages that were busy or under suspicion, and whose handlers have not run here since.
	// They are marked at every try, however late that comes.
	uncleared map[uuid.UUID]bool
	// leftBehind has the marks that could not be removed. They would keep other processes from those messages.
	leftBehind []uuid.UUID
}

// newMarks takes the most messages that the subscription has in hand at once.
func newMarks(stored driver.Subscription, mostInHand int, log *retry.FailureLog) *marks {
	// What was in hand at a crash is the oldest that is unhandled, and so comes first again. If a killer
	// comes later still, the messages before it get done, and it is among the first after another restart.
	const margin = 16
	return &marks{stored: stored, log: log, firstLeft: 2*mostInHand + margin, uncleared: map[uuid.UUID]bool{}}
}

func (m *marks) areWanted(arrivals []*arrival) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.firstLeft > 0 || slices.ContainsFunc(arrivals, func(a *arrival) bool { return m.uncleared[a.ID] })
}

// mark marks messages, and returns the highest suspicion among them.
//
// If it may wait, it gives a busy message a moment first. When two processes get copies of the same messages, the other
// one is usually done by then, and a nack would make this one back off for much longer.
func (m *marks) mark(ctx context.Context, ids []uuid.UUID, mayWait bool) (driver.Suspicion, error) {
	const firstPause, longestPause = 5 * time.Millisecond, 160 * time.Millisecond
	for pause := firstPause; ; pause *= 2 {
		suspicion, err := withTimeout(ctx, func(ctx context.Context) (driver.Suspicion, error) { return m.stored.Mark(ctx, ids) })
		m.logUnlessEnded(ctx, err)
		// Two batches could each hold what the other waits for.
		if suspicion != driver.Busy || !mayWait || len(ids) > 1 || pause > longestPause || !retry.Sleep(ctx, pause) {
			return suspicion, err
		}
	}
}

func (m *marks) markAlone(ctx context.Context, id uuid.UUID) {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	m.logUnlessEnded(ctx, m.stored.MarkAlone(limited, id))
}

// unmark gives up marks, even during a shutdown, which must not look like a crash.
func (m *marks) unmark(ctx context.Context, ids []uuid.UUID, suspicion, ceiling driver.Suspicion) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	err := m.stored.Unmark(limited, ids, ceiling)
	m.logUnlessEnded(ctx, err)

	m.mu.Lock()
	defer m.mu.Unlock()
	handlerRan := ceiling == driver.Unsuspected
	if handlerRan && suspicion == driver.Unsuspected {
		m.firstLeft = max(m.firstLeft-len(ids), 0)
	}
	for _, id := range ids {
		if handlerRan || suspicion == driver.Unsuspected {
			delete(m.uncleared, id)
		} else if len(m.uncleared) < delivery.ReadAheadMessages {
			m.uncleared[id] = true
		}
	}
	if err != nil && len(m.leftBehind) < delivery.ReadAheadMessages {
		m.leftBehind = append(m.leftBehind, ids...)
	}
}

// removeLeftBehind tries again to give up the marks that unmark could not.
func (m *marks) removeLeftBehind(ctx context.Context) error {
	m.mu.Lock()
	ids := slices.Clone(m.leftBehind)
	m.mu.Unlock()
	if len(ids) == 0 {
		return nil
	}
	if err := m.stored.Unmark(ctx, ids, driver.Culprit); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leftBehind = m.leftBehind[len(ids):]
	return nil
}

func (m *marks) logUnlessEnded(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		m.log.Failed(err)
	}
}

func idsOf(arrivals []*arrival) []uuid.UUID {
	ids := make([]uuid.UUID, len(arrivals))
	for i, a := range arrivals {
		ids[i] = a.ID
	}
	return ids
}
