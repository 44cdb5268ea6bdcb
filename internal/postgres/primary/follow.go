package primary

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// To its clients a hung server looks the same as a slow query, and a time-out short enough to catch a hung server would
// break slow queries. So once a call has taken a few seconds, a new connection outside the pool asks who the primary
// is. If that is still the same server, the call goes on for as long as it likes. If it is another, the call is
// cancelled and the pool is emptied.

const (
	// slowCall is how long a call runs before a search for the primary begins.
	slowCall = 3 * time.Second
	// searchInterval is the least time between the starts of two searches, however many calls are slow.
	searchInterval = 5 * time.Second
)

// primaryServer is one run, from start to stop, of a PostgreSQL server that takes writes.
type primaryServer struct {
	address string
	// startedAt is the server's start time, which tells servers apart even behind one address.
	startedAt string
	// tenure ends when another server is found to be the primary.
	tenure    context.Context
	endTenure context.CancelFunc
	// dropped lets a pool be emptied just once on the mere suspicion that this server hangs.
	dropped sync.Once
}

// watch knows which server is the primary. Pools on the same database share one.
type watch struct {
	// pool supplies the settings for a search's connection.
	pool    *Pool
	current atomic.Pointer[primaryServer]

	searching  sync.Mutex
	searchedAt time.Time
}

// MovedError ends a call that was waiting for a server that is no longer the primary.
type MovedError struct{ From, To string }

func (e MovedError) Error() string {
	return fmt.Sprintf("PostgreSQL at %s did not answer, and another server, at %s, has become the primary", e.From, e.To)
}

// Is makes the error match [driver.ErrFailover].
func (MovedError) Is(target error) bool { return target == driver.ErrFailover }

// isUnanswered reports whether a call was cancelled because its server did not answer.
func isUnanswered(cause error) bool {
	return errors.As(cause, new(MovedError)) || errors.Is(cause, context.DeadlineExceeded)
}

// calledServer is the context key under which a call keeps the start time of the server that it
// waits for, in an *atomic.Pointer[string]. [Pool.Use] sets it once it has a connection.
type calledServer struct{}

// Follow runs a call that uses the pool. If the call is slow and the primary has moved, Follow ends it with a
// [MovedError]. After that error, or a [ReadOnlyError], it drops the pool's connections, so that the next call connects
// afresh. It never repeats the call.
func (p *Pool) Follow(ctx context.Context, call func(context.Context) error) error {
	startedOn := p.dropIfMoved()
	called := new(atomic.Pointer[string])
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, calledServer{}, called))
	defer cancel(nil)
	watchdog := time.AfterFunc(slowCall, func() { cancel(p.awaitMove(ctx, startedOn, called)) })
	defer watchdog.Stop()

	err := call(ctx)
	if err == nil {
		return nil
	}
	if moved, hasMoved := errors.AsType[MovedError](context.Cause(ctx)); hasMoved {
		return moved
	}
	p.DropIfReadOnly(err)
	if startedOn != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("PostgreSQL at %s did not answer in time: %w", startedOn.address, err)
	}
	return err
}

// DropIfReadOnly drops the pool's connections after a [ReadOnlyError]. It is the part of
// [Pool.Follow] that suits a call which cannot be cancelled.
func (p *Pool) DropIfReadOnly(err error) {
	if errors.As(err, new(ReadOnlyError)) {
		p.dropConnections()
	}
}

// dropIfMoved drops the pool's connections if the primary has changed since they were made. It returns
// the primary, or nil if no connection has reached one yet.
func (p *Pool) dropIfMoved() *primaryServer {
	current := p.watch.current.Load()
	if p.filledFrom.Load() != current {
		if former := p.filledFrom.Swap(current); former != nil && former != current {
			p.dropConnections()
		}
	}
	return current
}

// awaitMove keeps looking for the primary on behalf of a slow call. It returns a [MovedError] once the primary is
// neither former, which was the primary when the call began, nor the server that the call is waiting for, whose start
// time is in called. It returns nil when ctx ends.
func (p *Pool) awaitMove(ctx context.Context, former *primaryServer, called *atomic.Pointer[string]) error {
	for pause := time.Duration(0); former != nil && retry.Sleep(ctx, pause); pause = time.Second {
		// If the search times out, the server may be hung. Each idle connection would then hang its next user, and keep
		// its place in the pool for a while, so the connections are dropped. That is done only once for each server,
		// since the search also times out on a server that is merely overloaded.
		if err := p.watch.findPrimary(ctx); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			former.dropped.Do(p.dropConnections)
		}
		current := p.dropIfMoved()
		if reached := called.Load(); reached != nil && *reached == current.startedAt {
			former = current // The call is already on the current primary, as when the server restarted before the call began.
		}
		if current != former {
			return MovedError{From: former.address, To: current.address}
		}
	}
	<-ctx.Done()
	return nil
}

// UntilMoved returns a context that also ends when the present primary is replaced. It suits a connection outside the
// pool that only waits for messages, and so would never notice the failover by itself.
func (p *Pool) UntilMoved(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if current := p.watch.current.Load(); current != nil {
		unlink := context.AfterFunc(current.tenure, func() {
			cancel(fmt.Errorf("PostgreSQL at %s has restarted, or another server has become the primary", current.address))
		})
		context.AfterFunc(ctx, func() { unlink() })
	}
	return ctx, func() { cancel(nil) }
}

// findPrimary connects to whichever server is the primary now, unless another call has just done so.
func (w *watch) findPrimary(ctx context.Context) error {
	if !w.searching.TryLock() {
		return nil
	}
	defer w.searching.Unlock()
	if time.Since(w.searchedAt) < searchInterval {
		return nil
	}
	w.searchedAt = time.Now()
	config, err := w.pool.Config(ctx)
	if err != nil {
		return err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	found, err := identify(ctx, conn)
	if err == nil {
		w.note(found)
	}
	return err
}

// note records the server that a new connection has reached as the primary, if that server accepts writes. If another
// server was the primary, its tenure ends.
func (w *watch) note(found backend) {
	former := w.current.Load()
	if found.isReadOnly || former != nil && former.startedAt == found.startedAt {
		return
	}
	next := &primaryServer{address: found.address, startedAt: found.startedAt}
	next.tenure, next.endTenure = context.WithCancel(context.Background())
	if w.current.CompareAndSwap(former, next) && former != nil {
		former.endTenure()
	}
}
