package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/support/retry"
)

// faultGap is the undisturbed time before each fault, and after the last recovery.
const faultGap = time.Second

// measureRecovery is the phase of a run that follows the measurement of speed. It writes at
// the workload's rate throughout, and injects each fault in turn.
func (r *runner) measureRecovery(ctx context.Context) error {
	journal := r.rig.Journal
	r.consumer = r.rig.StartConsumer()
	if err := r.fillUpRelays(); err != nil {
		return err
	}
	// One event goes all the way through first, so that the consumer has joined before anything is timed.
	first := r.rig.Write(ctx, r.rig.WriterPool.BeginNative, rig.Write{Keys: []int{0}})
	if err := cmp.Or(first.Err, r.rig.AwaitConsumed(ctx)); err != nil {
		return err
	}

	stop := make(chan struct{})
	mostEvents := min(maxEvents, maxBytes/r.Workload.PayloadBytes)
	schedule := rig.Schedule{Start: journal.Now(), PerSecond: r.Workload.Rate, Count: mostEvents, Stop: stop}
	written := make(chan error)
	go func() { written <- r.rig.WriteOnSchedule(ctx, r.rigWorkload(), schedule) }()
	var err error
	for _, fault := range r.Workload.Faults {
		if err != nil || !retry.Sleep(ctx, faultGap) {
			break
		}
		err = r.measureFault(ctx, fault, schedule.Start)
	}
	retry.Sleep(ctx, faultGap)
	close(stop)
	err = errors.Join(err, <-written)
	r.run.Backlog = backlogOf(timingsOf(journal.Records()), schedule.Start, journal.Now())
	return err
}

// measureFault injects one fault, and records how long the recovery takes. The writers' schedule began at start.
func (r *runner) measureFault(ctx context.Context, name string, start time.Duration) error {
	r.beginStep("fault " + name)
	began, ended, err := r.inject(ctx, name)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.fillUpRelays(), r.rig.AwaitConsumed(ctx)); err != nil {
		return err
	}
	// The events that were due by the fault's end are counted from the rate. The journal, which records each
	// write and delivery, would miss those that the writers have not yet written because they have fallen behind.
	due := 1 + int((ended-start).Seconds()*float64(r.Workload.Rate))
	var recovered time.Duration
	err = r.rig.AwaitZero(ctx, "recovery from the fault "+name, func() int {
		var delivered int
		recovered, delivered = clearedAt(timingsOf(r.rig.Journal.Records()), ended)
		return due - delivered
	})
	if err != nil {
		return err
	}
	r.run.Faults = append(r.run.Faults, Fault{
		Name: name, Began: (began - start).Seconds(), Ended: (ended - start).Seconds(), Recovery: (recovered - ended).Seconds(),
	})
	return r.rig.AwaitConsumed(ctx)
}

// inject keeps a fault up for the workload's fault duration, and returns its start and end as
// times since the phase began. If the fault kills a relay, the caller must start a replacement.
func (r *runner) inject(ctx context.Context, name string) (began, ended time.Duration, _ error) {
	journal, network := r.rig.Journal, &r.rig.ToBroker
	if name == killRelay {
		if err := r.rig.AwaitShards(ctx, r.relayNames[0]); err != nil {
			return 0, 0, err
		}
		began = journal.Now()
		r.relays[0].Kill()
		r.relays, r.relayNames = r.relays[1:], r.relayNames[1:]
		retry.Sleep(ctx, asDuration(r.Workload.FaultSeconds))
		return began, journal.Now(), nil
	}
	began = journal.Now()
	hitsBefore := network.Hits.Load()
	network.Set(networkModes[name])
	retry.Sleep(ctx, asDuration(r.Workload.FaultSeconds))
	r.rig.Heal()
	if network.Hits.Load() == hitsBefore {
		return 0, 0, fmt.Errorf("the fault %s hit no traffic; raise --rate or --fault-duration", name)
	}
	return began, journal.Now(), nil
}
