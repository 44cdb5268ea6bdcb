package inbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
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
func (in *Inbox[Tx]) tryWithMarks(
	ctx context.Context, arrivals []*arrival, handle boundHandler[Tx], stop *interruption,
) (outcome, error) {
	s := arrivals[0].subscription
	// suspicion is what the marks say now. When they are given up, it is lowered to at most ceiling. No mark says
	// more than Culprit, so unless the handler runs or the culprit is blamed, each message keeps the suspicion that it has.
	suspicion, ceiling := driver.Unsuspected, driver.Culprit
	if in.transact == nil || arrivals[0].isParked || s.marks.areWanted(arrivals) {
		ids := idsOf(arrivals)
		var err error
		suspicion, err = s.marks.mark(ctx, ids, !arrivals[0].isParked)
		defer func() { s.marks.unmark(ctx, ids, suspicion, ceiling) }()
		// A handler with a transaction goes on unmarked: only the search for a message that kills the process is lost.
		if err != nil && in.transact == nil {
			return notTaken, err
		}
	}
	switch {
	case suspicion == driver.Busy:
		return notTaken, errBusy
	case suspicion != driver.Unsuspected && len(arrivals) > 1:
		return finished, errHasSuspect
	case suspicion == driver.Culprit:
		ceiling = driver.Suspect
		return finished, errCrashed
	}

	if suspicion == driver.Suspect {
		if !oneSuspect.Acquire(ctx) {
			return notTaken, ctx.Err()
		}
		defer releaseWithin(s.activity.stuckAfter, oneSuspect.Release)()
	}
	if s.terms.Slots != nil { // The subscriber has a Concurrency, so its handlers could use up the pool.
		if !in.connections.Acquire(ctx) {
			return notTaken, ctx.Err()
		}
		defer in.connections.Release()
	}
	if suspicion == driver.Suspect {
		isolation.Lock()
		defer releaseWithin(maxIsolation, isolation.Unlock)()
		s.marks.markAlone(ctx, arrivals[0].ID)
	} else {
		isolation.RLock()
		defer releaseWithin(maxIsolation, isolation.RUnlock)()
	}
	reached, err := in.try(ctx, arrivals, handle, stop)
	if reached != notTaken && arrivals[0].lifetime.Err() == nil {
		ceiling = driver.Unsuspected
	}
	return reached, err
}

// Any handler in the process can be the one that kills it, so all inboxes share these.
var (
	// isolation is held for writing by a suspect's handler, and for reading by every other.
	isolation sync.RWMutex
	// oneSuspect keeps suspects apart until one counts as stuck, so that a slow one is not blamed for another's crash.
	oneSuspect = make(delivery.Slots, 1)
)

// maxIsolation is how long a handler holds the isolation lock. One that hangs must not stop all others for ever.
const maxIsolation = 5 * time.Second

// releaseWithin calls release once: when the function that it returns is called, or else after limit.
func releaseWithin(limit time.Duration, release func()) func() {
	timer := time.AfterFunc(limit, release)
	return func() {
		if timer.Stop() {
			release()
		}
	}
}
