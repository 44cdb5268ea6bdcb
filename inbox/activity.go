package inbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// activity is what one subscription has in hand and has lately done, as its reports tell it. It is safe for concurrent use.
type activity struct {
	// stuckAfter is how long a message is in hand before it is reported as stuck.
	stuckAfter time.Duration

	mu         sync.Mutex
	inHand     map[uuid.UUID]*inHand
	progressAt time.Time
	// failure is the error that last kept a message where it was, unless there has been progress since.
	failure  string
	failedAt time.Time
	// occurredAt is the header of the broker's latest message, which arrived at arrivedAt.
	occurredAt string
	arrivedAt  time.Time
	// lag is nil if it is not known.
	lag *int64
	// owedSince is when the broker began to report a lag, if it has done so ever since.
	owedSince time.Time
}

// inHand is a message from its first try until it is dealt with. So its age goes on rising while it comes again
// and again, as it does during an outage.
type inHand struct {
	arrival *arrival
	since   time.Time
	// failedAt is set between tries.
	failedAt time.Time
	// tries counts the try that has its turn, and those that wait for it.
	tries int
	// turn is nil while no try is under way.
	turn            *turn
	isParkRequested bool
}

// turn is a try's right to run the handler of some messages.
type turn struct {
	messages int
	stop     *interruption
	ended    chan struct{}
}

// forgetAfter is longer than any backoff between a message's tries. A failure that has not come again by then is over.
const forgetAfter = 2 * retry.MaxOutageDelay

func newActivity(stuckAfter time.Duration) *activity {
	return &activity{stuckAfter: stuckAfter, inHand: map[uuid.UUID]*inHand{}}
}

func (a *activity) begin(arrivals []*arrival) {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, arrived := range arrivals {
		// The nanoseconds make a batch's first message its oldest.
		a.entry(arrived, now.Add(time.Duration(i))).failedAt = time.Time{}
	}
}

// entry finds or adds a message. The caller holds the lock.
func (a *activity) entry(arrived *arrival, since time.Time) *inHand {
	if a.inHand[arrived.ID] == nil {
		a.inHand[arrived.ID] = &inHand{arrival: arrived, since: since}
	}
	return a.inHand[arrived.ID]
}

func (a *activity) end(arrivals []*arrival, comeAgain bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, arrived := range arrivals {
		switch known := a.inHand[arrived.ID]; {
		case known == nil || known.tries > 0: // Another copy of the message is still in hand.
		case comeAgain:
			known.failedAt = time.Now()
		default:
			delete(a.inHand, arrived.ID)
		}
	}
}

// awaitTurn waits until no other try at any of the messages is under way, or ctx ends. A broker that takes a message back
// may deliver it again while its first handler still runs, and that one must not finish after the key's next message.
// An operator's request to park interrupts the try that has the turn. The caller calls done in either case.
func (a *activity) awaitTurn(ctx context.Context, arrivals []*arrival, stop *interruption) (done func()) {
	ours := &turn{messages: len(arrivals), stop: stop, ended: make(chan struct{})}
	entries, now := make([]*inHand, len(arrivals)), time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, arrived := range arrivals {
		entries[i] = a.entry(arrived, now)
		entries[i].tries++
	}
	for ctx.Err() == nil {
		taken := slices.IndexFunc(entries, func(known *inHand) bool { return known.turn != nil })
		if taken < 0 {
			for _, known := range entries {
				known.turn = ours
			}
			break
		}
		ended := entries[taken].turn.ended
		a.mu.Unlock()
		select {
		case <-ended:
		case <-ctx.Done():
		}
		a.mu.Lock()
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, known := range entries {
			known.tries--
			if known.turn == ours {
				known.turn = nil
			}
		}
		close(ours.ended)
	}
}

// requestPark has a message parked at its next try, and interrupts its handler. It does nothing if that is not in hand.
func (a *activity) requestPark(id uuid.UUID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if known := a.inHand[id]; known != nil {
		known.isParkRequested = true
		if known.turn != nil {
			known.turn.stop.interrupt(errParkedByOperator)
		}
	}
}

func (a *activity) isParkRequested(arrivals []*arrival) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(arrivals, func(arrived *arrival) bool {
		known := a.inHand[arrived.ID]
		return known != nil && known.isParkRequested
	})
}

func (a *activity) noteArrival(headers map[string]string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.occurredAt, a.arrivedAt = headers[outbox.HeaderOccurredAt], time.Now()
}

func (a *activity) noteProgress() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.progressAt, a.failure = time.Now(), ""
}

func (a *activity) noteFailure(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure, a.failedAt = retry.Reason(err), time.Now()
}

func (a *activity) noteLag(lag *int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lag = lag
	if lag == nil || *lag == 0 {
		a.owedSince = time.Time{}
	} else if a.owedSince.IsZero() {
		a.owedSince = time.Now()
	}
}

func (a *activity) report() driver.ConsumerReport {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.inHand, func(_ uuid.UUID, known *inHand) bool {
		return !known.failedAt.IsZero() && time.Since(known.failedAt) > forgetAfter
	})
	report := driver.ConsumerReport{Process: processName(), LagMessages: a.lag, InHand: len(a.inHand)}
	if time.Since(a.failedAt) <= forgetAfter {
		report.Error = a.failure
	}
	if !a.owedSince.IsZero() {
		report.BehindSeconds = time.Since(a.owedSince).Seconds()
	}
	if !a.progressAt.IsZero() {
		report.SinceProgressSeconds = new(time.Since(a.progressAt).Seconds())
	}
	if occurredAt, err := time.Parse(time.RFC3339, a.occurredAt); err == nil && time.Since(a.arrivedAt) < time.Minute {
		report.DelaySeconds = max(a.arrivedAt.Sub(occurredAt).Seconds(), 0)
	}
	if len(a.inHand) > 0 {
		all := slices.Collect(maps.Values(a.inHand))
		oldest := slices.MinFunc(all, func(x, y *inHand) int { return x.since.Compare(y.since) })
		age := time.Since(oldest.since)
		report.Oldest = new(describe(oldest.arrival))
		report.Oldest.AgeSeconds, report.Oldest.IsStuck = age.Seconds(), age >= a.stuckAfter
		if oldest.turn != nil && oldest.turn.messages > 1 {
			report.Oldest.BatchSize = oldest.turn.messages
		}
	}
	return report
}

// describe names a message, in text that is safe to log and store.
func describe(a *arrival) driver.MessageInHand {
	return driver.MessageInHand{
		ID:          a.ID,
		Type:        retry.Sanitize(a.Headers[outbox.HeaderEventType]),
		AggregateID: retry.Sanitize(a.Headers[outbox.HeaderAggregateID]),
	}
}
