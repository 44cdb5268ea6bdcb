package forwarder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// errWriteUnknown ends a session, the relay's spell of membership among the running relays. It marks a failed write to
// the holds (rows that each hide one key from scans of the table) or to the leases (timed claims on shards, or groups of
// keys). Such a write may still take effect later, when it would be wrong, and only leaving the session rules that out.
var errWriteUnknown = errors.New("a write to the relay's state failed")

// reader is the goroutine that makes a session's calls to the store, one at a time: it renews the lease,
// writes holds, hands shards over and reads events. The order of each key's events rests on that, since it
// means that no scan is under way while a hold is written or released, or a shard is handed over. A slow
// read cannot cost the relay its lease, because [term.keepLease] extends the lease during reads.
type reader struct {
	*term
	renewAt time.Time
	// loggedShards is the shards that the relay owned when the log last told of them.
	loggedShards driver.Shards
	// hasReported is whether the store has a report of this session.
	hasReported bool
}

// run returns nil when ctx ends, or else an error that ends the session. After any other error it waits and tries again.
// Its calls to the store use the context grace, which lasts a while after ctx, so that no call is cut off halfway.
func (r *reader) run(ctx, grace context.Context) error {
	failures, notified, wasNotified := 0, r.listener.notified, false
	for ctx.Err() == nil {
		if notified.take() || wasNotified {
			r.planner.noteNotification(time.Now(), *r.listener.outlook.Load())
			wasNotified = false
		}
		idleUntil, err := r.step(grace)
		if !idleUntil.IsZero() {
			// A step that read nothing does not show that reading works, so an earlier failure stays in the
			// status report and in the count of failures.
			wasNotified = r.env.await(ctx.Done(), idleUntil, notified, r.wakeReader) == notified
			continue
		}
		r.planner.finishStep(err)
		switch {
		case err == nil:
			failures = 0
			r.log.database.Recovered()
		case errors.Is(err, driver.ErrLeaseLost), errors.Is(err, errWriteUnknown), isFatal(err):
			return err
		default:
			failures++
			r.log.database.Failed(err)
			r.env.sleep(ctx, r.env.outageDelay(failures))
		}
	}
	return nil
}

// step does the upkeep that is due, and then one read. If nothing failed and there was nothing to read, it returns when
// to look again. Otherwise it returns the zero time.
func (r *reader) step(ctx context.Context) (idleUntil time.Time, err error) {
	for _, upkeep := range []func(context.Context) error{r.renew, r.writeHolds, r.handOver, r.listDueKeys} {
		if err := upkeep(ctx); err != nil {
			return time.Time{}, err
		}
	}
	next, retryAt := r.planner.nextRead(time.Now())
	if next == nil {
		return earliest(retryAt, r.renewAt), nil
	}
	return time.Time{}, r.read(ctx, next)
}

func (r *reader) read(ctx context.Context, next *read) error {
	r.isReading.Store(true)
	page, err := query(ctx, func(ctx context.Context) (driver.Page, error) {
		if next.keys != nil {
			return r.session.ScanKeys(ctx, *next.keys)
		}
		return r.session.Scan(ctx, next.scan)
	})
	r.isReading.Store(false)
	if err != nil {
		return err
	}
	r.telemetry.countRead(ctx, page)
	r.planner.finishRead(next, page, time.Now())
	r.planner.outlets.wakeSenders()
	return nil
}

// renew renews the lease if that is due, which also claims free shards and tells the relay its fair share:
// how many shards it should own.
func (r *reader) renew(ctx context.Context) error {
	began := time.Now()
	if began.Before(r.renewAt) {
		return nil
	}
	share, err := query(ctx, r.session.Renew)
	if err != nil {
		return err
	}
	interval := min(r.config.LeaseDuration/10, time.Second)
	if share.Owned.Len() < share.Fair {
		interval /= 10 // Other relays are about to hand shards over, whose events wait until this relay claims them.
	}
	r.renewAt = time.Now().Add(interval)
	r.planner.updateShards(share)
	if share.Owned.Len() > share.Fair {
		r.wakeAcknowledger.raise() // A shard cannot be handed over until its published events are acknowledged.
	}
	r.extendLease(began)
	if share.Owned != r.loggedShards && r.tenant == "" { // A tenant claims its shards each time that it wakes.
		r.loggedShards = share.Owned
		r.log.owns(share.Owned)
	}
	r.report(ctx)
	return nil
}

// report stores a status report if one is due, or if the session has yet to report its setup. Delivery does not depend
// on reports, so a failure is only logged.
func (r *reader) report(ctx context.Context) {
	report, isDue := r.planner.takeReport(time.Now())
	if !isDue && r.hasReported {
		return
	}
	report.Setup = &r.setup
	if err := call(ctx, func(ctx context.Context) error { return r.session.Report(ctx, report) }); err != nil {
		r.log.database.Failed(err)
		return
	}
	r.hasReported = true
}

// writeHolds releases the holds of the keys whose hidden events have all been read, and writes the new
// holds. Any error ends the session.
func (r *reader) writeHolds(ctx context.Context) error {
	holds, releases := r.planner.takeHoldWrites()
	if len(releases) > 0 {
		if err := call(ctx, func(ctx context.Context) error { return r.session.Release(ctx, releases) }); err != nil {
			return writeFailed(err)
		}
	}
	if len(holds) == 0 {
		return nil
	}
	dead, err := query(ctx, func(ctx context.Context) ([]driver.Ref, error) { return r.session.Hold(ctx, holds) })
	if err != nil {
		return writeFailed(err)
	}
	r.announceFailures(ctx, holds, dead)
	return nil
}

// announceFailures logs the failed events behind the holds that have just been written. An event is
// announced as a dead letter, one that the relay has given up on, only if the store has listed it in dead.
// The store cannot mark an event as dead if its row is locked or gone.
func (r *reader) announceFailures(ctx context.Context, holds []driver.Hold, dead []driver.Ref) {
	isDead := map[driver.Ref]bool{}
	for _, ref := range dead {
		isDead[ref] = true
	}
	for _, hold := range holds {
		switch failure := hold.Failure; {
		case failure == nil:
		case isDead[failure.Event]:
			r.announceDeadLetter(ctx, DeadLetter{
				ID: failure.Event.ID, Topic: hold.Key.Topic, AggregateID: hold.Key.AggregateID, Type: failure.Type,
				Attempts: failure.Attempts, LastError: failure.Reason, Tenant: r.tenant,
			})
		case !failure.Dead:
			r.log.retrying(hold.Key, failure)
		}
	}
}

// announceDeadLetter logs and counts a dead letter, and queues the call to OnDeadLetter. If that queue is full, the
// reader says so in the log, and waits until there is room or ctx ends.
func (r *reader) announceDeadLetter(ctx context.Context, letter DeadLetter) {
	r.log.deadLetter(letter)
	r.telemetry.countDeadLetter(ctx, letter.Topic)
	select {
	case r.deadLetters <- letter:
		return
	default:
		r.log.callbacksBehind()
	}
	select {
	case r.deadLetters <- letter:
	case <-ctx.Done():
	}
}

// handOver frees, for other relays to claim, the shards beyond this relay's fair share that have no work
// left. Any error ends the session.
func (r *reader) handOver(ctx context.Context) error {
	shards := r.planner.takeSurplus()
	if shards == 0 {
		return nil
	}
	if err := call(ctx, func(ctx context.Context) error { return r.session.HandOver(ctx, shards) }); err != nil {
		return writeFailed(err)
	}
	return nil
}

// listDueKeys asks the store which held keys may be read again, if it is time to ask.
func (r *reader) listDueKeys(ctx context.Context) error {
	shards, exceptTopics, wanted := r.planner.wantsDueKeys(time.Now())
	if !wanted {
		return nil
	}
	r.isReading.Store(true)
	due, err := query(ctx, func(ctx context.Context) ([]driver.HeldKey, error) {
		return r.session.DueKeys(ctx, shards, exceptTopics, maxDrainingKeys)
	})
	r.isReading.Store(false)
	if err != nil {
		// The next listing is put off for longer than the reader waits after a failure. Otherwise a listing that always
		// fails would come first in every step, and no scan would run.
		r.planner.postponeDueKeys(time.Now().Add(2 * retry.MaxOutageDelay))
		return err
	}
	r.planner.startDraining(due, time.Now())
	return nil
}

func writeFailed(cause error) error { return fmt.Errorf("%w: %w", errWriteUnknown, cause) }
