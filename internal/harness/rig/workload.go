package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Workload is what a measured run writes. A transaction's keys and payloads depend only on
// the seed and the transaction's number, so every run gets the same ones.
type Workload struct {
	Seed         uint64
	PayloadBytes int
	// Skew is the share of events, from 0 to 1, that go to the one key [HotKey].
	Skew float64
}

// planFunc returns how many events a numbered transaction has, and when it is due, as a time since the run
// began (see [Journal.Now]). It may block until then. Returning no events stops the writer that asked.
type planFunc func(ctx context.Context, number int) (events int, due time.Duration)

// writeAll shares count transactions out among Config.Writers goroutines. It stops at the first that fails.
func (r *Rig) writeAll(ctx context.Context, load Workload, count int, plan planFunc) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range r.Writers {
		group.Go(func() error {
			for number := next.Add(1) - 1; number < int64(count); number = next.Add(1) - 1 {
				events, due := plan(ctx, int(number))
				if events == 0 {
					break
				}
				random := rand.New(rand.NewPCG(load.Seed, uint64(number))) //nolint:gosec // The workload must be repeatable.
				w := Write{Keys: make([]int, events), Fill: FillSized(random, load.PayloadBytes), Due: due}
				for i := range w.Keys {
					w.Keys[i] = r.Key(random, load.Skew)
				}
				if err := r.Write(ctx, r.WriterPool.BeginNative, w).Err; err != nil {
					return fmt.Errorf("write an event: %w", err)
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// WriteBacklog writes a number of events as fast as it can, in transactions of up to 100 events and about 4 MiB.
func (r *Rig) WriteBacklog(ctx context.Context, load Workload, total int) error {
	perTransaction := min(100, 1+4<<20/load.PayloadBytes)
	transactions := (total + perTransaction - 1) / perTransaction
	return r.writeAll(ctx, load, transactions, func(_ context.Context, number int) (int, time.Duration) {
		return min(perTransaction, total-number*perTransaction), 0
	})
}

// Schedule says when to write events: one to a transaction, at a fixed rate, until there
// have been Count of them or Stop is closed.
type Schedule struct {
	// Start is when the first event is due, as a time since the run began.
	Start            time.Duration
	PerSecond, Count int
	Stop             <-chan struct{}
}

// WriteOnSchedule writes each event when it is due. An event that is written late is still timed from
// when it was due, so a stall counts against every event that it held up.
func (r *Rig) WriteOnSchedule(ctx context.Context, load Workload, s Schedule) error {
	return r.writeAll(ctx, load, s.Count, func(ctx context.Context, number int) (int, time.Duration) {
		due := s.Start + time.Duration(number)*time.Second/time.Duration(s.PerSecond)
		select {
		case <-time.After(due - r.Journal.Now()):
			return 1, due
		case <-s.Stop:
		case <-ctx.Done():
		}
		return 0, 0
	})
}

// HotKey is the key that gets the extra share of events that Workload.Skew asks for.
const HotKey = 0

// Key picks [HotKey] with the probability skew, and otherwise any of the Config.Keys ordinary keys at random.
func (r *Rig) Key(random *rand.Rand, skew float64) int {
	if random.Float64() < skew {
		return HotKey
	}
	return random.IntN(r.Keys)
}

// SpareKey returns one of the two extra keys that [Rig.Key] never picks, so that no random
// workload writes to them. The argument is 0 or 1.
func (r *Rig) SpareKey(which int) int { return r.Keys + which }
