package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/harness/rig"
)

// This file has the actions (the steps that scenarios perform while events flow) that
// disturb the connections to the broker or the database, and leave the servers running.

var errOwnDialer = fmt.Errorf("%w: the transport does not connect through the dial function that it is given", ErrNotRun)

// awaitFailedBatches waits until the count of failed batches, over all relays and the whole run, has reached total.
func (r *runner) awaitFailedBatches(ctx context.Context, total int64) error {
	return r.AwaitZero(ctx, "publishing to fail", func() int { return int(total - r.Publishing.FailedBatches.Load()) })
}

// pastMaxAttempts returns what the count of failed batches will be after MaxAttempts+1 more failures. A
// relay gives up on an event, making it a dead letter, after MaxAttempts failures that are the event's
// fault. An outage that lasts until this count can therefore expose a relay that blames events for it.
func (r *runner) pastMaxAttempts() int64 {
	return r.Publishing.FailedBatches.Load() + int64(r.Relay.MaxAttempts) + 1
}

// failBrokerNetwork returns an action that keeps the network to the broker in a faulty mode until a batch has failed.
func failBrokerNetwork(mode proxy.Mode) action {
	return func(r *runner, ctx context.Context) error {
		if !r.RelaysUseProxy() {
			return errOwnDialer
		}
		failedBefore := r.Publishing.FailedBatches.Load()
		hitsBefore := r.ToBroker.Hits.Load()
		r.ToBroker.Set(mode)
		defer r.Heal()
		if mode == proxy.Cut {
			// A batch that is under way may reach the broker and lose only its reply. To catch a relay that
			// marks events as published before it sends them, a batch must fail without arriving.
			lastBegun := r.Publishing.Batches.Load()
			laterBatchFailed := func() bool { return r.Publishing.LastFailedBatch.Load() > lastBegun }
			if err := r.Await(ctx, "a batch begun after the cut to fail", laterBatchFailed); err != nil {
				return err
			}
		}
		return cmp.Or(
			r.awaitFailedBatches(ctx, failedBefore+1),
			r.Await(ctx, "the fault to hit a transfer", func() bool { return r.ToBroker.Hits.Load() > hitsBefore }),
		)
	}
}

// writeInOutage commits a single event while the broker is cut off. No later write wakes the relays,
// so only their own retries can publish the event.
func (r *runner) writeInOutage(ctx context.Context) error {
	if err := r.probe(ctx, "before the outage"); err != nil {
		return err
	}
	if !r.RelaysUseProxy() {
		return errOwnDialer
	}
	enoughFailures := r.pastMaxAttempts()
	r.ToBroker.Set(proxy.Cut)
	defer r.Heal()
	if _, err := r.write(ctx, rig.Write{Keys: []int{0}}); err != nil {
		return err
	}
	return r.awaitFailedBatches(ctx, enoughFailures)
}

// failDatabaseNetwork returns an action that puts the network to the database in a faulty mode just as a writer commits,
// and keeps it so until every relay's lease, the claim on its work that it must keep renewing in the database, has run out.
func failDatabaseNetwork(mode proxy.Mode) action {
	return func(r *runner, ctx context.Context) error {
		injected := make(chan struct{})
		inject := func() {
			r.ToDatabase.Set(mode)
			close(injected)
		}
		// The commit may hang until the network is healed, so the write has its own goroutine.
		ended := make(chan rig.Written, 1)
		go func() {
			written, _ := r.write(ctx, rig.Write{Keys: []int{r.ownKey()}, BeforeEnd: inject})
			ended <- written
		}()
		select {
		case <-injected:
		case written := <-ended:
			if written.Outcome == history.RolledBack {
				return written.Err // The write never got as far as the fault.
			}
			ended <- written
		}
		err := r.AwaitNoRelay(ctx, "the relays' leases to run out", func(relay sandbox.Relay) bool { return relay.Live })
		r.Heal()
		// A stall only delays the commit. The other modes must leave the writer not knowing its outcome.
		written := <-ended
		if mode != proxy.Stall && written.Outcome != history.CommitUnknown {
			return errors.Join(err, fmt.Errorf("the fault missed a commit, which ended as %s", written.Outcome))
		}
		return err
	}
}
