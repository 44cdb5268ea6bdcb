package rig

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/support/retry"
)

// Each wait in this file polls, and fails once Config.Patience has passed without progress. Its argument "what"
// completes the error "gave up waiting for ...", which ends with the latest warnings from the run's log.

// AwaitZero waits until left returns zero or less. Each result that is lower than all before
// it counts as progress, so a slow machine may take as long as it needs.
func (r *Rig) AwaitZero(ctx context.Context, what string, left func() int) error {
	lowest := left()
	lastProgress := time.Now()
	for pause := time.Millisecond; lowest > 0; pause = min(2*pause, 25*time.Millisecond) {
		if !retry.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		if now := left(); now < lowest {
			lowest = now
			lastProgress = time.Now()
		} else if time.Since(lastProgress) > r.Patience {
			return fmt.Errorf("gave up after %v of waiting for %s%s", r.Patience, what, r.recentLog.String())
		}
	}
	return nil
}

// Await waits until a condition holds.
func (r *Rig) Await(ctx context.Context, what string, holds func() bool) error {
	return r.AwaitZero(ctx, what, func() int { return zeroIf(holds()) })
}

func zeroIf(done bool) int {
	if done {
		return 0
	}
	return 1
}

// AwaitQueryZero is [Rig.AwaitZero] for a number that comes from the database. A query that fails
// or outlasts Config.Patience is logged and tried again, since a fault may have taken the database down.
func (r *Rig) AwaitQueryZero(ctx context.Context, what string, query func(context.Context) (int, error)) error {
	return r.AwaitZero(ctx, what, func() int {
		ctx, cancel := context.WithTimeout(ctx, r.Patience)
		defer cancel()
		left, err := query(ctx)
		if err != nil {
			r.logger.WarnContext(ctx, "a look at the database failed", "cause", err)
			return math.MaxInt
		}
		return left
	})
}

// AwaitQuery is [Rig.AwaitQueryZero] for a condition.
func (r *Rig) AwaitQuery(ctx context.Context, what string, query func(context.Context) (bool, error)) error {
	return r.AwaitQueryZero(ctx, what, func(ctx context.Context) (int, error) {
		holds, err := query(ctx)
		return zeroIf(holds), err
	})
}

// AwaitPublished waits until the events that are in the outbox at the time of the call have left it.
func (r *Rig) AwaitPublished(ctx context.Context) error {
	var lastOwed int64
	return r.AwaitQueryZero(ctx, "the relays to publish what is owed", func(ctx context.Context) (int, error) {
		lowest, highest, err := r.Sandbox.SequenceRange(ctx)
		if err != nil || highest == 0 {
			return 0, err
		}
		if lastOwed == 0 {
			lastOwed = highest
		}
		return int(lastOwed + 1 - lowest), nil
	})
}

// AwaitConsumed waits until as many events have been delivered or discarded as had been committed at the time of the call.
func (r *Rig) AwaitConsumed(ctx context.Context) error {
	committed := r.Journal.Counts().Committed
	return r.AwaitZero(ctx, "the consumer to catch up", func() int { return committed - r.Journal.Counts().Settled })
}

// AwaitAnyRelay waits until the database lists a relay that matches.
func (r *Rig) AwaitAnyRelay(ctx context.Context, what string, matches func(sandbox.Relay) bool) error {
	return r.AwaitQuery(ctx, what, func(ctx context.Context) (bool, error) {
		relays, err := r.Sandbox.Relays(ctx)
		return slices.ContainsFunc(relays, matches), err
	})
}

// AwaitNoRelay waits until the database lists no relay that matches.
func (r *Rig) AwaitNoRelay(ctx context.Context, what string, matches func(sandbox.Relay) bool) error {
	return r.AwaitQuery(ctx, what, func(ctx context.Context) (bool, error) {
		relays, err := r.Sandbox.Relays(ctx)
		return !slices.ContainsFunc(relays, matches), err
	})
}

// AwaitShards waits until the relay of that name is live and owns a shard, which is one of
// the groups of keys that the relays divide among themselves.
func (r *Rig) AwaitShards(ctx context.Context, name string) error {
	return r.AwaitAnyRelay(ctx, name+" to own shards", func(relay sandbox.Relay) bool {
		return relay.Name == name && relay.HasWork()
	})
}

// awaitEnd calls wait, and gives up on it after Config.Patience, since a user's transport or subscriber may never stop.
func (r *Rig) awaitEnd(wait func(), what string) error {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		wait()
	}()
	select {
	case <-ended:
		return nil
	case <-time.After(r.Patience):
		return fmt.Errorf("%s did not stop within %v; does it honour its context, and does its Close return?", what, r.Patience)
	}
}
