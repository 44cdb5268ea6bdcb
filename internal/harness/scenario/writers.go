package scenario

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// writerCount gives two background writers to each of the three ways of writing: the
	// database's native client, GORM and plain SQL.
	writerCount = 6
	// farBehind is the number of undelivered events at which writers that have reached their
	// target skip nine writes in ten. Without that, a slow broker might never catch up.
	farBehind = 200
)

// writers are a scenario's background workload. They write as fast as they can until the target number of
// events is committed, and then keep up a trickle, so that a fault always has traffic to hit.
type writers struct {
	rig  *rig.Rig
	seed uint64
	skew float64
	// ways are the database's native client, GORM and plain SQL.
	ways []*wayOfWriting

	target    atomic.Int64
	stopping  atomic.Bool
	running   sync.WaitGroup
	lastError atomic.Pointer[error]
}

type wayOfWriting struct {
	begin        rig.BeginFunc
	hasCommitted atomic.Bool
}

func newWriters(r *rig.Rig, dialector func(*sql.DB) gorm.Dialector, seed uint64, skew float64) (*writers, error) {
	beginGORM, err := openGORM(r, dialector)
	if err != nil {
		return nil, err
	}
	ways := []*wayOfWriting{{begin: r.WriterPool.BeginNative}, {begin: beginGORM}, {begin: r.WriterPool.BeginPlainSQL}}
	return &writers{rig: r, seed: seed, skew: skew, ways: ways}, nil
}

func (w *writers) start(ctx context.Context) {
	for i := range writerCount {
		random := rand.New(rand.NewPCG(w.seed, uint64(1+i))) //nolint:gosec // A run must be repeatable.
		w.running.Go(func() { w.keepWriting(ctx, random, w.ways[i%len(w.ways)]) })
	}
}

func (w *writers) keepWriting(ctx context.Context, random *rand.Rand, way *wayOfWriting) {
	for !w.stopping.Load() && ctx.Err() == nil {
		counts := w.rig.Journal.Counts()
		shortOfTarget := int(w.target.Load()) - counts.Committed
		var err error
		if shortOfTarget > 0 || counts.Committed-counts.Settled < farBehind || random.IntN(10) == 0 {
			err = w.writeOnce(ctx, random, way, shortOfTarget)
		}
		if shortOfTarget <= 0 || err != nil {
			retry.Sleep(ctx, time.Duration(random.IntN(400))*time.Millisecond)
		}
	}
}

// writeOnce runs one transaction on random keys. One in ten rolls back, and one in twenty pauses before it ends.
func (w *writers) writeOnce(ctx context.Context, random *rand.Rand, way *wayOfWriting, shortOfTarget int) error {
	mostEvents := min(max(shortOfTarget/50, 3), 60) // A distant target is reached sooner in larger transactions.
	write := rig.Write{
		Keys:     make([]int, 1+random.IntN(mostEvents)),
		Fill:     rig.FillAwkward(random),
		RollBack: random.IntN(10) == 0,
	}
	for i := range write.Keys {
		write.Keys[i] = w.rig.Key(random, w.skew)
	}
	if random.IntN(20) == 0 {
		write.BeforeEnd = func() { retry.Sleep(ctx, time.Duration(random.IntN(20))*time.Millisecond) }
	}
	bounded, cancel := context.WithTimeout(ctx, w.rig.Patience)
	defer cancel()
	written := w.rig.Write(bounded, way.begin, write)
	if written.Err != nil {
		w.lastError.Store(&written.Err)
	} else if written.Outcome == history.Committed {
		way.hasCommitted.Store(true)
	}
	return written.Err
}

// writeUpTo sets the target, the number of committed events up to which the writers go at full speed. It returns once the
// awaited number of events are committed, which may be fewer than the target, and every way of writing has committed some.
func (w *writers) writeUpTo(ctx context.Context, target, awaited int) error {
	w.target.Store(int64(target))
	return w.rig.AwaitZero(ctx, "the writers to commit", func() int {
		left := max(0, awaited-w.rig.Journal.Counts().Committed)
		for _, way := range w.ways {
			if !way.hasCommitted.Load() {
				left++
			}
		}
		return left
	})
}

// stop waits for the writers to end, and returns the last error of any write. The caller
// reports that error only if the scenario injects no fault that would excuse it.
func (w *writers) stop() error {
	w.stopping.Store(true)
	w.running.Wait()
	if err := w.lastError.Load(); err != nil {
		return fmt.Errorf("a write failed without a fault: %w", *err)
	}
	return nil
}
