package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/rig"
)

// This file has the actions (the steps that scenarios perform while events flow) that stop,
// kill or freeze relays, or fail parts of their batches.

// addRelay starts a relay, and puts it at the end of r.relays.
func (r *runner) addRelay() error {
	r.relaysStarted++
	name := fmt.Sprint("relay-", r.relaysStarted)
	relay, err := r.StartRelay(name)
	if err == nil {
		r.relays = append(r.relays, namedRelay{relay, name})
	}
	return err
}

func (r *runner) newestRelay() namedRelay { return r.relays[len(r.relays)-1] }

// awaitWorkingRelay waits until one of r.relays owns shards, and moves the first that does to
// the front. Shards are the groups of keys that relays divide among themselves, and a working
// relay is one that owns some. A fault in a relay that has no work would prove nothing.
func (r *runner) awaitWorkingRelay(ctx context.Context) error {
	return r.AwaitQuery(ctx, "a relay to own shards", func(ctx context.Context) (bool, error) {
		joined, err := r.Sandbox.Relays(ctx)
		for i, relay := range r.relays {
			if slices.ContainsFunc(joined, func(j sandbox.Relay) bool { return j.Name == relay.name && j.HasWork() }) {
				r.relays[0], r.relays[i] = r.relays[i], r.relays[0]
				return true, err
			}
		}
		return false, err
	})
}

// takeWorkingRelay starts a replacement for a relay that owns shards, and returns the old relay for the caller to end.
// It returns a relay even with an error, but then leaves that relay in r.relays.
func (r *runner) takeWorkingRelay(ctx context.Context) (namedRelay, error) {
	if err := errors.Join(r.awaitWorkingRelay(ctx), r.addRelay()); err != nil {
		return r.relays[0], err
	}
	working := r.relays[0]
	r.relays = r.relays[1:]
	return working, nil
}

// awaitJoined waits until a relay owns shards. When the relays read the write-ahead log or SQLite, only
// one of them owns shards, so it then waits only until the database lists the relay as live.
func (r *runner) awaitJoined(ctx context.Context, relay namedRelay) error {
	if r.WAL == nil && !r.hasOneWriter {
		return r.AwaitShards(ctx, relay.name)
	}
	return r.AwaitAnyRelay(ctx, relay.name+" to join", func(j sandbox.Relay) bool { return j.Name == relay.name && j.Live })
}

// awaitGone waits until a relay has left, or the others have removed it because it has not
// renewed its lease (its claim on its shards) in time.
func (r *runner) awaitGone(ctx context.Context, relay namedRelay) error {
	return r.AwaitNoRelay(ctx, relay.name+" to lose its shards", func(j sandbox.Relay) bool { return j.Name == relay.name })
}

// replaceRelay stops a working relay cleanly, once its replacement has joined.
func (r *runner) replaceRelay(ctx context.Context) error {
	leaving, err := r.takeWorkingRelay(ctx)
	if err != nil {
		return err
	}
	return errors.Join(r.awaitJoined(ctx, r.newestRelay()), leaving.Stop(), r.awaitGone(ctx, leaving))
}

// killRelay kills a working relay, alternately while it holds an unsent batch and at an arbitrary moment.
func (r *runner) killRelay(ctx context.Context) error {
	victim, err := r.takeWorkingRelay(ctx)
	r.relayKills++
	if err == nil && r.relayKills%2 == 1 {
		err = victim.Freeze(ctx)
	}
	victim.Kill()
	return errors.Join(err, r.awaitGone(ctx, victim))
}

// freezeRelay suspends a working relay until another has taken over its shards, and has published both the frozen
// relay's unsent batch and later events of the same keys. The frozen relay is resumed, and must then join again.
func (r *runner) freezeRelay(ctx context.Context) error {
	if err := r.awaitWorkingRelay(ctx); err != nil {
		return err
	}
	frozen := r.relays[0]
	err := errors.Join(frozen.Freeze(ctx), r.awaitGone(ctx, frozen), r.AwaitPublished(ctx))
	frozen.Resume()
	if err != nil {
		return err
	}
	return r.awaitJoined(ctx, frozen)
}

// crashBetweenAcknowledgements kills every relay at a moment when the broker has acknowledged some events
// and the database has not recorded that. The relays that replace them must send those events again.
func (r *runner) crashBetweenAcknowledgements(ctx context.Context) error {
	return r.Sandbox.WithAcknowledgementsBlocked(ctx, func() error {
		err := r.AwaitQuery(ctx, "a relay to record an acknowledgement", func(ctx context.Context) (bool, error) {
			blocked, err := r.Sandbox.CountBlockedAcknowledgements(ctx)
			return blocked > 0, err
		})
		if err != nil {
			return err
		}
		victims := r.relays
		r.relays = nil
		for _, victim := range victims {
			victim.Kill()
		}
		err = r.AwaitQueryZero(ctx, "the dead relays' statements to end", r.Sandbox.AbortBlockedAcknowledgements)
		for range victims {
			err = errors.Join(err, r.addRelay())
		}
		return err
	})
}

// failBatchesPartly has the broker accept only some messages of each batch, until that has happened five times.
func (r *runner) failBatchesPartly(ctx context.Context) error {
	wanted := r.Publishing.PartlyAccepted.Load() + 5
	r.Publishing.FailPartly.Store(true)
	defer r.Publishing.FailPartly.Store(false)
	// With several events of each key in a batch, a retry can get their order wrong.
	keys := make([]int, 100)
	for i := range keys {
		keys[i] = r.random.IntN(20)
	}
	if _, err := r.write(ctx, rig.Write{Keys: keys}); err != nil {
		return err
	}
	left := func() int { return int(wanted - r.Publishing.PartlyAccepted.Load()) }
	return r.AwaitZero(ctx, "batches to be partly accepted", left)
}
