package scenario

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/support/retry"
)

// writers take turns between pgx, GORM and plain SQL.
const writers = 6

// farBehind is the backlog at which the trickle thins to a tenth, lest it outrun a slow broker for ever.
const farBehind = 200

// load is the background writers. They go flat out up to a target, and then trickle, so
// that a fault always has traffic to strike.
type load struct {
	rig     *rig.Rig
	seed    uint64
	skew    float64
	drivers []rig.Driver
	gormDB  *sql.DB

	target   atomic.Int64
	stopping atomic.Bool
	running  sync.WaitGroup
	// commits counts by driver.
	commits   [3]atomic.Int64
	lastError atomic.Pointer[error]
}

func newLoad(r *rig.Rig, seed uint64, skew float64) (*load, error) {
	gorm, db, err := gormDriver(r)
	return &load{rig: r, seed: seed, skew: skew, drivers: []rig.Driver{r.Pgx, gorm, r.PlainSQL}, gormDB: db}, err
}

func (l *load) start(ctx context.Context) {
	for writer := range uint64(writers) {
		l.running.Go(func() {
			random := rand.New(rand.NewPCG(l.seed, 1+writer)) //nolint:gosec // It must be repeatable.
			for !l.stopping.Load() && ctx.Err() == nil {
				counts := l.rig.Journal.Counts()
				owed := int(l.target.Load()) - counts.Committed
				var err error
				if owed > 0 || counts.Committed-counts.Settled < farBehind || random.IntN(10) == 0 {
					err = l.write(ctx, random, int(writer%3), owed)
				}
				if owed <= 0 || err != nil {
					retry.Sleep(ctx, time.Duration(random.IntN(400))*time.Millisecond)
				}
			}
		})
	}
}

func (l *load) write(ctx context.Context, random *rand.Rand, driver, owed int) error {
	// A large target is reached in larger transactions.
	w := rig.Write{Keys: make([]int, 1+random.IntN(min(max(owed/50, 3), 60))), Fill: rig.Awkward(random), RollBack: random.IntN(10) == 0}
	for i := range w.Keys {
		w.Keys[i] = l.rig.Key(random, l.skew)
	}
	if random.IntN(20) == 0 {
		w.BeforeEnd = func() { retry.Sleep(ctx, time.Duration(random.IntN(20))*time.Millisecond) }
	}
	bounded, cancel := context.WithTimeout(ctx, l.rig.Patience)
	defer cancel()
	written := l.rig.Write(bounded, l.drivers[driver], w)
	if written.Err != nil {
		l.lastError.Store(&written.Err)
	} else if written.Outcome == history.Committed {
		l.commits[driver].Add(1)
	}
	return written.Err
}

// reach raises the target, and waits until some number of events are committed, and some by each driver.
func (l *load) reach(ctx context.Context, target, awaited int) error {
	l.target.Store(int64(target))
	return l.rig.AwaitZero(ctx, "the writers to commit", func() int {
		left := max(0, awaited-l.rig.Journal.Counts().Committed)
		for i := range l.commits {
			left += int(max(0, 1-l.commits[i].Load()))
		}
		return left
	})
}

// stop returns the last error of any write.
func (l *load) stop() error {
	l.stopping.Store(true)
	l.running.Wait()
	if err := l.lastError.Load(); err != nil {
		return fmt.Errorf("a write failed without a fault: %w", *err)
	}
	return nil
}

func (l *load) close() { _ = l.gormDB.Close() } // Its connections are the rig's.
