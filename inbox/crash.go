package inbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// A handler that kills its process returns no error, so its message would never spend an attempt. This file finds
// such a message from marks, which are stored before a handler runs and removed after it. Say that x kills the process
// while a and b are in hand too:
//
//  1. The process restarts, and x, a and b come again. A subscription marks its first messages, so these three
//     are marked when x kills it once more.
//  2. After the next restart, their marks make all three suspects. Each is now handled while no other handler
//     runs. a and b are done, and x kills the process with a mark that says that it was alone.
//  3. After the next restart, x is the culprit. It spends an attempt and is parked. Its retries also run alone.
//
// A mark costs two more statements, which is why a subscription that has got past its first messages marks only parked ones.
// Handlers without a transaction have every message marked, since that is what keeps two processes from running the same one.

var (
	errBusy    = errors.New("another process has this message in hand")
	errCrashed = errors.New("the process ended while it was handling only this message")
	// errHasSuspect splits a batch, until the suspect is by itself.
	errHasSuspect = errors.New("a process ended while it was handling one of these messages")
)

// tryWithMarks is [Inbox.try], with the messages marked if they need to be, and a suspect handled alone.
func (in *Inbox[Tx]) tryWithMarks(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx]) (progress, error) {
	s := arrivals[0].subscription
	if s.activity.isParkRequested(arrivals) {
		return finished, errParkedByOperator
	}
	// suspicion is what the marks say now, and remaining is the most that they should say afterwards.
	suspicion, remaining := driver.Unsuspected, driver.Culprit
	if in.transact == nil || arrivals[0].isParked || s.marks.areWanted(arrivals) {
		ids := idsOf(arrivals)
		suspicion = s.marks.mark(ctx, ids, !arrivals[0].isParked)
		defer func() { s.marks.unmark(ctx, ids, suspicion, remaining) }()
	}
	switch {
	case suspicion == driver.Busy:
		return notTaken, errBusy
	case suspicion != driver.Unsuspected && len(arrivals) > 1:
		return finished, errHasSuspect
	case suspicion == driver.Culprit:
		remaining = driver.Suspect
		return finished, errCrashed
	}

	if suspicion == driver.Suspect {
		if !oneSuspect.Acquire(ctx) {
			return notTaken, ctx.Err()
		}
		defer oneSuspect.Release()
	}
	if s.terms.Slots != nil {
		if !in.connections.Acquire(ctx) {
			return notTaken, ctx.Err()
		}
		defer in.connections.Release()
	}
	if suspicion == driver.Suspect {
		defer holdBriefly(&isolation)()
		s.marks.markAlone(ctx, arrivals[0].ID)
	} else {
		defer holdBriefly(isolation.RLocker())()
	}
	reached, err := in.try(ctx, arrivals, handle)
	if reached != notTaken && arrivals[0].lifetime.Err() == nil {
		remaining = driver.Unsuspected
	}
	return reached, err
}

// Any handler in the process can be the one that kills it, so all inboxes share these.
var (
	// isolation is held for writing by a suspect's handler, and for reading by every other.
	isolation sync.RWMutex
	// oneSuspect keeps suspects apart however long they run, so that a slow one is never blamed for another's crash.
	oneSuspect = make(delivery.Slots, 1)
)

// maxIsolation is how long a handler holds the isolation lock. One that hangs must not stop all others for ever.
const maxIsolation = 5 * time.Second

// holdBriefly takes a lock until release is called, or maxIsolation has passed.
func holdBriefly(lock sync.Locker) (release func()) {
	lock.Lock()
	timer := time.AfterFunc(maxIsolation, lock.Unlock)
	return func() {
		if timer.Stop() {
			lock.Unlock()
		}
	}
}

func idsOf(arrivals []*arrival) []uuid.UUID {
	ids := make([]uuid.UUID, len(arrivals))
	for i, a := range arrivals {
		ids[i] = a.ID
	}
	return ids
}

// marks stores one subscription's marks. No promise rests on them, so it only logs a failure. It is safe for concurrent use.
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
func (m *marks) mark(ctx context.Context, ids []uuid.UUID, mayWait bool) driver.Suspicion {
	const firstPause, longestPause = 5 * time.Millisecond, 160 * time.Millisecond
	for pause := firstPause; ; pause *= 2 {
		suspicion, err := withTimeout(ctx, func(ctx context.Context) (driver.Suspicion, error) { return m.stored.Mark(ctx, ids) })
		m.logUnlessEnded(ctx, err)
		// Two batches could each hold what the other waits for.
		if suspicion != driver.Busy || !mayWait || len(ids) > 1 || pause > longestPause || !retry.Sleep(ctx, pause) {
			return suspicion
		}
	}
}

func (m *marks) markAlone(ctx context.Context, id uuid.UUID) {
	limited, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	m.logUnlessEnded(ctx, m.stored.MarkAlone(limited, id))
}

// unmark gives up marks, even during a shutdown, which must not look like a crash.
func (m *marks) unmark(ctx context.Context, ids []uuid.UUID, suspicion, remaining driver.Suspicion) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	err := m.stored.Unmark(limited, ids, remaining)
	m.logUnlessEnded(ctx, err)

	m.mu.Lock()
	defer m.mu.Unlock()
	handlerRan := remaining == driver.Unsuspected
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
