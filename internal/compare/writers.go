package compare

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/rig"
)

// eachWrite shares numbered transactions out among the writers. Each one's content depends
// only on the seed and its number, so every broker gets the same.
func (t *trial) eachWrite(ctx context.Context, count int, plan func(ctx context.Context, number int) (events int, due time.Duration)) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range t.Workload.Writers {
		group.Go(func() error {
			for number := next.Add(1) - 1; number < int64(count); number = next.Add(1) - 1 {
				events, due := plan(ctx, int(number))
				if events == 0 {
					break
				}
				random := rand.New(rand.NewPCG(t.Workload.Seed, uint64(number))) //nolint:gosec // It must be repeatable.
				w := rig.Write{Keys: make([]int, events), Fill: rig.Sized(random, t.Workload.PayloadBytes), Due: due}
				for i := range w.Keys {
					w.Keys[i] = t.rig.Key(random, t.Workload.Skew)
				}
				if err := t.rig.Write(ctx, t.rig.Pgx, w).Err; err != nil {
					return fmt.Errorf("write an event: %w", err)
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

func (t *trial) fill(ctx context.Context) error {
	total, each := t.Workload.Events, min(100, 1+4<<20/t.Workload.PayloadBytes)
	return t.eachWrite(ctx, (total+each-1)/each, func(_ context.Context, number int) (int, time.Duration) { return min(each, total-number*each), 0 })
}

// offer writes single events on a timetable. One that is written late is still timed from when
// it was due, so a stall counts against every event that it held up.
func (t *trial) offer(ctx context.Context, start time.Duration, count int, stop <-chan struct{}) error {
	return t.eachWrite(ctx, count, func(ctx context.Context, number int) (int, time.Duration) {
		due := start + asDuration(float64(number)/float64(t.Workload.Rate))
		select {
		case <-time.After(due - t.rig.Journal.Now()):
			return 1, due
		case <-stop:
		case <-ctx.Done():
		}
		return 0, 0
	})
}
