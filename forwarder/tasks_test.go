package forwarder

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// process is the environment of one simulated relay. Its goroutines are coroutines, called tasks. Only one task runs
// at a time, from one wait to the next, and the simulation picks which.
type process struct {
	random  *rand.Rand
	tasks   []*task
	running *task
}

type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	stop   func()
	// canRun reports whether what the task waits for has happened.
	canRun func(now time.Time) bool
}

// killed is the panic that unwinds the tasks of a process that crashes.
type killed struct{}

func always(time.Time) bool { return true }

func (p *process) spawn(work func()) {
	t := &task{canRun: always}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (killed{}) {
				panic(cause)
			}
		}()
		t.yield = yield
		work()
	})
	p.tasks = append(p.tasks, t)
}

// run lets a task go on until it waits again or ends.
func (p *process) run(t *task) {
	p.running = t
	if _, isWaiting := t.resume(); !isWaiting {
		p.tasks = slices.DeleteFunc(p.tasks, func(other *task) bool { return other == t })
	}
}

// park suspends the running task until the condition holds and the simulation picks the task again.
func (p *process) park(canRun func(now time.Time) bool) {
	t := p.running
	t.canRun = canRun
	if !t.yield(struct{}{}) {
		panic(killed{})
	}
}

// linger lets other tasks go first: usually a few, and at times enough for them to make several calls.
func (p *process) linger() {
	p.park(always)
	if p.random.IntN(5) == 0 {
		for range p.random.IntN(8) {
			p.park(always)
		}
	}
}

func (p *process) kill() {
	for _, t := range p.tasks {
		p.running = t
		t.stop()
	}
	p.tasks = nil
}

func (p *process) await(done <-chan struct{}, deadline time.Time, first, second signal) signal {
	p.park(func(now time.Time) bool {
		return len(first)+len(second) > 0 || !deadline.IsZero() && !now.Before(deadline) || isClosed(done)
	})
	if p.random.IntN(2) == 0 {
		first, second = second, first // A select picks at random too.
	}
	switch {
	case first.take():
		return first
	case second.take():
		return second
	}
	return nil
}

func (p *process) sleep(ctx context.Context, duration time.Duration) bool {
	p.await(ctx.Done(), time.Now().Add(duration), nil, nil)
	return ctx.Err() == nil
}

func (p *process) retryDelay(failures int, first, limit time.Duration) time.Duration {
	if failures == 0 {
		return 0
	}
	delay := min(first<<min(failures-1, 20), limit)
	return delay - time.Duration(p.random.Int64N(int64(delay/4)))
}

func (p *process) outageDelay(failures int) time.Duration {
	return p.retryDelay(failures, 50*time.Millisecond, retry.MaxOutageDelay)
}

func (p *process) newGroup() group { return &taskGroup{process: p} }

type taskGroup struct {
	process    *process
	unfinished int
}

func (g *taskGroup) Go(work func()) {
	g.unfinished++
	g.process.spawn(func() {
		work()
		g.unfinished--
	})
}

func (g *taskGroup) Wait() {
	g.process.park(func(time.Time) bool { return g.unfinished == 0 })
}
