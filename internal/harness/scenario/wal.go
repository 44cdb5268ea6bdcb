package scenario

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/store/wal"
)

// OfWAL returns the scenarios that the suite adds for relays that read the write-ahead log. A relay that loses its replication
// slot falls back to reading the outbox table without sending anything twice, so a duplicate fails each of these scenarios.
func OfWAL() []Scenario {
	return []Scenario{
		{Name: "slot killed", Times: 2, action: (*runner).killSlot, faultless: true},
		{Name: "source switched", Times: 1, action: (*runner).switchSource, faultless: true},
		// These two run alone, since each keeps a transaction open that would also hold up the slots of other scenarios.
		{Name: "slot dropped for lag", Exclusive: true, Times: 1, action: (*runner).exceedSlotLag, faultless: true},
		{Name: "slot creation delayed", Exclusive: true, Times: 1, action: (*runner).delaySlot, faultless: true},
	}
}

// awaitReadingWAL waits until events are coming from the WAL, so that a scenario cannot pass on the table alone.
// It returns at once if the relays are meant to read the table.
func (r *runner) awaitReadingWAL(ctx context.Context) error {
	if r.WAL == nil {
		return nil
	}
	err := r.AwaitAnyRelay(ctx, "a relay to read the WAL", func(relay sandbox.Relay) bool { return relay.Live && relay.ReadsWAL })
	if err != nil || r.StartExternalRelay != nil { // Relays in other processes give no metrics to count reads by.
		return err
	}
	before := r.CountReadFromWAL(ctx)
	var writeErr error
	err = r.Await(ctx, "an event to come from the WAL", func() bool {
		_, writeErr = r.write(ctx, rig.Write{Keys: []int{r.probeKey()}})
		return writeErr != nil || r.CountReadFromWAL(ctx) > before
	})
	return cmp.Or(writeErr, err)
}

// awaitOffWAL waits until a relay reads the table instead of the WAL, and reports a cause that contains the text reason.
func (r *runner) awaitOffWAL(ctx context.Context, reason string) error {
	return r.AwaitAnyRelay(ctx, "the relay to report that "+reason, func(relay sandbox.Relay) bool {
		return !relay.ReadsWAL && strings.Contains(relay.OffWALBecause, reason)
	})
}

// awaitSlots waits until a condition holds for the relays' replication slots.
func (r *runner) awaitSlots(ctx context.Context, what string, holds func([]sandbox.Slot) bool) error {
	return r.AwaitQuery(ctx, what, func(ctx context.Context) (bool, error) {
		slots, err := r.replication.Slots(ctx)
		return holds(slots), err
	})
}

// killOnlySlot ends the connection that reads the relays' replication slot, which makes the
// server drop that temporary slot. It fails unless there was exactly one such connection.
func (r *runner) killOnlySlot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	killed, err := r.replication.KillSlots(ctx)
	if err == nil && killed != 1 {
		return errors.New("there was no slot to kill")
	}
	return err
}

// killSlot kills the slot and writes at once. No slot has those events, so the relay must find them in the table.
func (r *runner) killSlot(ctx context.Context) error {
	if err := r.killOnlySlot(ctx); err != nil {
		return err
	}
	return cmp.Or(r.writeToManyKeys(ctx), r.awaitOffWAL(ctx, "administrator command"), r.AwaitPublished(ctx))
}

// delaySlot kills the slot while an open transaction keeps a new one from being created. Events must flow meanwhile.
func (r *runner) delaySlot(ctx context.Context) error {
	anyWaiting := func(slots []sandbox.Slot) bool {
		return slices.ContainsFunc(slots, func(slot sandbox.Slot) bool { return slot.Waiting })
	}
	return r.replication.WithOpenWriter(ctx, 0, func() error {
		if err := r.killOnlySlot(ctx); err != nil {
			return err
		}
		return cmp.Or(
			r.awaitSlots(ctx, "the new slot to wait for an open transaction", anyWaiting),
			r.awaitOffWAL(ctx, "waits for open transactions"),
			r.writeToManyKeys(ctx),
			r.AwaitPublished(ctx),
			r.awaitSlots(ctx, "the slot to be waiting still", anyWaiting),
		)
	})
}

// exceedSlotLag keeps a transaction open, so that the slot cannot advance, while the log that the server keeps
// for the slot grows past the relays' MaxSlotLagBytes. The relay must drop the slot, and carry on from the table.
func (r *runner) exceedSlotLag(ctx context.Context) error {
	const limit, pastLimit = 32 << 20, 40_000_000
	if err := r.redeployRelays(ctx, &wal.Config{MaxSlotLagBytes: limit}); err != nil {
		return err
	}
	allWithinLimit := func(slots []sandbox.Slot) bool {
		return !slices.ContainsFunc(slots, func(slot sandbox.Slot) bool { return slot.LagBytes > limit })
	}
	return r.replication.WithOpenWriter(ctx, pastLimit, func() error {
		return cmp.Or(
			r.awaitOffWAL(ctx, "over the limit"),
			r.awaitSlots(ctx, "the WAL to be given up", allWithinLimit),
			r.writeToManyKeys(ctx),
			r.AwaitPublished(ctx),
		)
	})
}

// switchSource moves the relays from the WAL to the table, which must leave no slot behind, and then back.
func (r *runner) switchSource(ctx context.Context) error {
	original := r.WAL
	if err := r.redeployRelays(ctx, nil); err != nil {
		return err
	}
	return cmp.Or(
		r.awaitSlots(ctx, "the slot to go", func(slots []sandbox.Slot) bool { return len(slots) == 0 }),
		r.writeToManyKeys(ctx),
		r.redeployRelays(ctx, original),
	)
}

// redeployRelays replaces the relays one by one, as a rolling deployment does, so that old and new settings
// run together for a while. The new relays read the table if settings is nil.
func (r *runner) redeployRelays(ctx context.Context, settings *wal.Config) error {
	r.WAL = settings
	for range len(r.relays) {
		if err := r.addRelay(); err != nil {
			return err
		}
		leaving := r.relays[0]
		r.relays = r.relays[1:]
		if err := cmp.Or(r.awaitJoined(ctx, r.newestRelay()), r.writeToManyKeys(ctx), leaving.Stop()); err != nil {
			return err
		}
	}
	return r.awaitReadingWAL(ctx)
}
