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

// lull separates a recovery from the next fault.
const lull = time.Second

// disturb offers the fixed rate throughout, and strikes with each fault in turn.
func (t *trial) disturb(ctx context.Context) error {
	r := t.rig
	t.consumer = r.StartConsumer()
	if err := t.addRelays(t.Workload.Relays); err != nil {
		return err
	}
	// One event all the way through, so that the consumer has joined.
	if err := cmp.Or(r.Write(ctx, r.Pgx, rig.Write{Keys: []int{0}}).Err, r.AwaitConsumed(ctx)); err != nil {
		return err
	}
	start, stop, offered := r.Journal.Now(), make(chan struct{}), make(chan error)
	timetable := rig.Timetable{Start: start, PerSecond: t.Workload.Rate, Count: min(maxEvents, maxBytes/t.Workload.PayloadBytes), Stop: stop}
	go func() { offered <- r.Offer(ctx, t.load(), timetable) }()
	var err error
	for i := 0; i < len(t.Workload.Faults) && err == nil && retry.Sleep(ctx, lull); i++ {
		err = t.strike(ctx, t.Workload.Faults[i], start)
	}
	retry.Sleep(ctx, lull)
	close(stop)
	err = errors.Join(err, <-offered)
	t.run.Backlog = backlogOf(tripsOf(r.Journal.Records()), start, r.Journal.Now())
	return err
}

func (t *trial) strike(ctx context.Context, name string, start time.Duration) error {
	r := t.rig
	t.begin("fault " + name)
	began, struck := r.Journal.Now(), r.ToBroker.Hits.Load()
	if name == killRelay {
		if err := r.AwaitShards(ctx, t.names[0]); err != nil {
			return err
		}
		began = r.Journal.Now()
		t.relays[0].Kill()
		t.relays, t.names = t.relays[1:], t.names[1:]
	} else {
		r.ToBroker.Set(networkModes[name])
	}
	retry.Sleep(ctx, asDuration(t.Workload.FaultSeconds))
	r.Heal()
	ended := r.Journal.Now()
	if name != killRelay && r.ToBroker.Hits.Load() == struck {
		return fmt.Errorf("the fault %s hit no traffic; raise --rate or --fault-duration", name)
	}
	if err := cmp.Or(t.addRelays(t.Workload.Relays-len(t.relays)), r.AwaitConsumed(ctx)); err != nil {
		return err
	}
	// Writers that are behind their timetable still owe events from before the end.
	due := 1 + int((ended-start).Seconds()*float64(t.Workload.Rate))
	var cleared time.Duration
	err := r.AwaitZero(ctx, "recovery from the fault "+name, func() int {
		var count int
		cleared, count = clearedAt(tripsOf(r.Journal.Records()), ended)
		return due - count
	})
	if err != nil {
		return err
	}
	t.run.Faults = append(t.run.Faults, Fault{Name: name, Began: (began - start).Seconds(), Ended: (ended - start).Seconds(), Recovery: (cleared - ended).Seconds()})
	return r.AwaitConsumed(ctx)
}
