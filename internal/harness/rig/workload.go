package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Workload is what measured runs write. A transaction's content depends only on the seed and
// its number, so every run gets the same.
type Workload struct {
	Seed         uint64
	PayloadBytes int
	Skew         float64
}

// eachWrite shares numbered transactions out among the writers.
func (r *Rig) eachWrite(ctx context.Context, load Workload, count int, plan func(ctx context.Context, number int) (events int, due time.Duration)) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range r.Writers {
		group.Go(func() error {
			for number := next.Add(1) - 1; number < int64(count); number = next.Add(1) - 1 {
				events, due := plan(ctx, int(number))
				if events == 0 {
					break
				}
				random := rand.New(rand.NewPCG(load.Seed, uint64(number))) //nolint:gosec // It must be repeatable.
				w := Write{Keys: make([]int, events), Fill: Sized(random, load.PayloadBytes), Due: due}
				for i := range w.Keys {
					w.Keys[i] = r.Key(random, load.Skew)
				}
				if err := r.Write(ctx, r.Pgx, w).Err; err != nil {
					return fmt.Errorf("write an event: %w", err)
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// Fill writes a backlog as fast as it can.
func (r *Rig) Fill(ctx context.Context, load Workload, total int) error {
	each := min(100, 1+4<<20/load.PayloadBytes)
	return r.eachWrite(ctx, load, (total+each-1)/each, func(_ context.Context, number int) (int, time.Duration) { return min(each, total-number*each), 0 })
}

// Timetable has single events due at a fixed rate, until there are Count or Stop is closed.
type Timetable struct {
	// Start is on the journal's clock.
	Start            time.Duration
	PerSecond, Count int
	Stop             <-chan struct{}
}

// Offer writes to a timetable. An event that is written late is still timed from when it was
// due, so a stall counts against every event that it held up.
func (r *Rig) Offer(ctx context.Context, load Workload, t Timetable) error {
	return r.eachWrite(ctx, load, t.Count, func(ctx context.Context, number int) (int, time.Duration) {
		due := t.Start + time.Duration(number)*time.Second/time.Duration(t.PerSecond)
		select {
		case <-time.After(due - r.Journal.Now()):
			return 1, due
		case <-t.Stop:
		case <-ctx.Done():
		}
		return 0, 0
	})
}

// AwaitConsumed waits until as many events have been delivered as are committed now.
func (r *Rig) AwaitConsumed(ctx context.Context) error {
	committed := r.Journal.Counts().Committed
	return r.AwaitZero(ctx, "the consumer to catch up", func() int { return committed - r.Journal.Counts().Settled })
}
