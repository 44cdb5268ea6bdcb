package forwarder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// errWriteUnknown ends a session, because a write that failed may yet happen, at a
// time when it would be wrong.
var errWriteUnknown = errors.New("a write to the relay's state failed")

// reader makes a session's calls, one at a time. Order rests on that: no scan
// is under way while a hold is written or released, or a shard is handed over.
type reader struct {
	*term
	renewAt time.Time
	owned   driver.Shards
}

func (r *reader) run(ctx, grace context.Context) error {
	for failures := 0; ctx.Err() == nil; {
		if r.notified.take() {
			r.schedule.hurry()
		}
		idleUntil, err := r.step(grace)
		if idleUntil.IsZero() {
			r.schedule.note(&r.schedule.readError, err)
		}
		switch {
		case errors.Is(err, driver.ErrLeaseLost), errors.Is(err, errWriteUnknown), isFatal(err):
			return err
		case err != nil:
			r.log.database.Failed(err)
			failures++
			r.env.sleep(ctx, r.env.outageDelay(failures))
		case !idleUntil.IsZero():
			if r.env.await(ctx.Done(), idleUntil, r.notified, r.readable) == r.notified {
				r.schedule.hurry()
			}
		default:
			failures = 0
			r.log.database.Recovered()
		}
	}
	return nil
}

// step does the upkeep that is due and one read. If there was nothing to read, it
// returns when to look again.
func (r *reader) step(ctx context.Context) (idleUntil time.Time, err error) {
	for _, upkeep := range []func(context.Context) error{r.renew, r.writeHolds, r.handOver, r.listDueKeys} {
		if err := upkeep(ctx); err != nil {
			return time.Time{}, err
		}
	}
	next, retryAt := r.schedule.nextRead(time.Now())
	if next == nil {
		return earliest(retryAt, r.renewAt), nil
	}
	page, err := withTimeout(ctx, func(ctx context.Context) (driver.Page, error) {
		r.isReading.Store(true)
		defer r.isReading.Store(false)
		if next.keys != nil {
			return r.session.ScanKeys(ctx, *next.keys)
		}
		return r.session.Scan(ctx, next.scan)
	})
	if err != nil {
		return time.Time{}, err
	}
	r.meters.countRead(ctx, page)
	r.schedule.admit(next, page, time.Now())
	if page.RewindTo != nil {
		r.schedule.lowerFloors(*page.RewindTo)
	}
	r.sendable.raise()
	return time.Time{}, nil
}

func (r *reader) renew(ctx context.Context) error {
	began := time.Now()
	if began.Before(r.renewAt) {
		return nil
	}
	share, err := withTimeout(ctx, r.session.Renew)
	if err != nil {
		return err
	}
	interval := min(r.config.LeaseDuration/10, time.Second)
	if share.Owned.Len() < share.Fair {
		interval /= 10 // Shards are about to be handed over, and wait until they are claimed.
	}
	r.renewAt = time.Now().Add(interval)
	r.schedule.own(share)
	r.extendLease(began)
	if share.Owned != r.owned {
		r.owned = share.Owned
		r.log.owns(r.owned)
	}
	if report, due := r.schedule.takeReport(time.Now()); due {
		// It is only for people to read, so its failure must not hold delivery up.
		if err := call(ctx, func(ctx context.Context) error { return r.session.Report(ctx, report) }); err != nil {
			r.log.database.Failed(err)
		}
	}
	return nil
}

func (r *reader) writeHolds(ctx context.Context) error {
	holds, caughtUp := r.schedule.takeHolds()
	if len(caughtUp) > 0 {
		if err := write(ctx, func(ctx context.Context) error { return r.session.Release(ctx, caughtUp) }); err != nil {
			return err
		}
	}
	if len(holds) == 0 {
		return nil
	}
	dead := map[driver.Ref]bool{}
	err := write(ctx, func(ctx context.Context) error {
		refs, err := r.session.Hold(ctx, holds)
		for _, ref := range refs {
			dead[ref] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, hold := range holds {
		switch failure := hold.Failure; {
		case failure == nil:
		case dead[failure.Event]:
			r.announce(ctx, DeadLetter{
				ID: failure.Event.ID, Topic: hold.Key.Topic, AggregateID: hold.Key.AggregateID, Type: failure.Type,
				Attempts: failure.Attempts, LastError: failure.Reason,
			})
		case !failure.Dead:
			r.log.retrying(hold.Key, failure)
		}
	}
	return nil
}

func (r *reader) announce(ctx context.Context, letter DeadLetter) {
	r.log.deadLetter(letter)
	r.meters.countDeadLetter(ctx, letter.Topic)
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

func (r *reader) handOver(ctx context.Context) error {
	shards := r.schedule.takeSurplus()
	if shards == 0 {
		return nil
	}
	return write(ctx, func(ctx context.Context) error { return r.session.HandOver(ctx, shards) })
}

func (r *reader) listDueKeys(ctx context.Context) error {
	shards, pausedTopics, wanted := r.schedule.wantsDueKeys(time.Now())
	if !wanted {
		return nil
	}
	keys, err := withTimeout(ctx, func(ctx context.Context) ([]driver.HeldKey, error) {
		r.isReading.Store(true)
		defer r.isReading.Store(false)
		return r.session.DueKeys(ctx, shards, pausedTopics, maxDrainingKeys)
	})
	if err != nil {
		// The next list is put off for longer than the wait after a failure, so that scans go on.
		r.schedule.putOffDueKeys(time.Now().Add(2 * retry.MaxOutageDelay))
		return err
	}
	r.schedule.drain(keys, time.Now())
	return nil
}

func write(ctx context.Context, storeCall func(context.Context) error) error {
	if err := call(ctx, storeCall); err != nil {
		return fmt.Errorf("%w: %w", errWriteUnknown, err)
	}
	return nil
}
