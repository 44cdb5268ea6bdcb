package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// This file runs a handler once, and interrupts it at its time-out or when an operator asks.
//
// Go cannot stop a goroutine, so an interruption ends the handler's context and its transaction, and waits a moment. A
// handler that has not returned by then is left behind. It can no longer commit anything, so its message is parked all the same.

const (
	// defaultSlowHandler is how long a handler without a time-out runs before it is logged and reported as stuck.
	defaultSlowHandler = 30 * time.Second
	// interruptionGrace is how long an interrupted handler has to return.
	interruptionGrace = 2 * time.Second
)

// outcome is how far a try at some messages got, which decides who is blamed for an error.
type outcome int

const (
	// notTaken means that the handler did not run, or that the database has undone or lost its work.
	notTaken outcome = iota
	// finished means that any error counts against the messages. It is the handler's, or a reason not to run it, such as a crash.
	finished
	// disconnected means that the handler ran, and the connection was lost.
	disconnected
)

var (
	errParkedByOperator = Permanent(errors.New("an operator has parked it"))
	errLeftRunning      = errors.New("the handler returned after it had been given up")
)

// interruption ends the context of one try, and remembers why. That context's own cause would not do: it may have ended
// already, because the broker took the messages back, with a handler that goes on all the same.
type interruption struct {
	cancel context.CancelCauseFunc
	once   sync.Once
	// happened is closed once cause is set.
	happened chan struct{}
	cause    error
}

func newInterruption(cancel context.CancelCauseFunc) *interruption {
	return &interruption{cancel: cancel, happened: make(chan struct{})}
}

func (i *interruption) interrupt(cause error) {
	i.once.Do(func() {
		i.cause = cause
		close(i.happened)
		i.cancel(cause)
	})
}

// tryInTurn waits until the messages may be handled, and tries them unless an operator has parked one meanwhile.
func (in *Inbox[Tx]) tryInTurn(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx]) (outcome, error) {
	s := arrivals[0].subscription
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := newInterruption(cancel)
	defer s.activity.awaitTurn(ctx, arrivals, stop)()
	if ctx.Err() != nil {
		return notTaken, ctx.Err()
	}
	if s.activity.isParkRequested(arrivals) {
		return finished, errParkedByOperator
	}
	return in.tryWithMarks(ctx, arrivals, handle, stop)
}

// try takes some messages of one subscription, and runs their handler.
func (in *Inbox[Tx]) try(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx], stop *interruption) (outcome, error) {
	var isLeftRunning atomic.Bool
	watched := func(ctx context.Context, tx Tx) error {
		inTx := func(ctx context.Context) error { return handle(ctx, tx) }
		err := arrivals[0].subscription.watchHandler(ctx, arrivals, stop, inTx)
		if isLeftRunning.Load() {
			return errLeftRunning // Recording it now would let the key's next message run beside this one's retry.
		}
		return err
	}
	reached, err := finished, errors.New("the handler ended its goroutine")
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		if in.transact != nil {
			reached, err = in.handleInTx(ctx, arrivals, watched)
			return
		}
		var none Tx
		reached, err = in.handleWithoutTx(ctx, arrivals, func(ctx context.Context) error { return watched(ctx, none) })
	}()
	select {
	case <-returned:
	case <-stop.happened:
	}
	// A handler that returns because it was interrupted makes both cases ready, and the interruption must then count.
	select {
	case <-stop.happened:
	default:
		return reached, err
	}
	select {
	case <-returned:
		if err == nil {
			return reached, nil
		}
	case <-time.After(interruptionGrace):
		// A commit that was already under way may still succeed. The message is then recorded, and parking it does nothing.
		isLeftRunning.Store(true)
		in.config.Logger.ErrorContext(ctx, "outbox: a handler ignores its context, and is left running without its transaction",
			"id", arrivals[0].ID, "topic", arrivals[0].Topic, "cause", stop.cause)
	}
	return finished, stop.cause
}

// watchHandler calls a handler, and has it interrupted at its time-out. It turns a panic into an error.
func (s *subscription) watchHandler(
	ctx context.Context, arrivals []*arrival, stop *interruption, handle func(context.Context) error,
) (err error) {
	if limit := s.config.HandlerTimeout; limit > 0 {
		timedOut := fmt.Errorf("the handler did not return within its time-out of %s", limit)
		limited, cancel := context.WithTimeoutCause(ctx, limit, timedOut)
		defer cancel()
		ctx = limited
		defer time.AfterFunc(limit, func() {
			<-limited.Done() // The handler should see a deadline, and not a cancellation that came just before it.
			stop.interrupt(timedOut)
		}).Stop()
		defer func() {
			if errors.Is(context.Cause(limited), timedOut) { // The handler may return before the timer above has fired.
				stop.interrupt(timedOut)
			}
		}()
	} else {
		defer time.AfterFunc(s.activity.stuckAfter, func() { s.warnOfSlowHandler(ctx, arrivals) }).Stop()
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle(ctx)
}

func (s *subscription) warnOfSlowHandler(ctx context.Context, arrivals []*arrival) {
	first := describe(arrivals[0])
	s.config.Logger.WarnContext(ctx, "outbox: a handler has not returned, and its key waits",
		"id", first.ID, "topic", s.topic, "event_type", first.Type, "aggregate_id", first.AggregateID,
		"messages", len(arrivals), "after", s.activity.stuckAfter,
		"cure", "set HandlerTimeout, or run `outbox consumers park`")
}

// errNotAllTaken rolls back a transaction that could take only some of its messages.
var errNotAllTaken = errors.New("some messages are duplicates, or their keys are held")

// handleInTx takes messages and runs their handler, in one transaction.
func (in *Inbox[Tx]) handleInTx(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx]) (outcome, error) {
	var taken, connectedAfterFailure bool
	var handlerErr error
	err := in.pool.Follow(ctx, func(ctx context.Context) error {
		return in.transact(ctx, func(tx Tx, plain driver.Tx) (err error) {
			if taken, err = in.take(ctx, plain, arrivals); !taken {
				return cmp.Or(err, errNotAllTaken)
			}
			if handlerErr = in.stillInTx(ctx, plain, handle(ctx, tx)); handlerErr != nil && ctx.Err() == nil {
				connectedAfterFailure = in.pool.IsConnected(ctx, plain)
			}
			return handlerErr
		})
	})
	switch {
	case !taken && errors.Is(err, errNotAllTaken):
		return notTaken, nil
	case !taken, errors.Is(err, driver.ErrFailover):
		return notTaken, err
	case connectedAfterFailure, handlerErr == nil && in.pool.IsAnswer(err): // The connection outlived the handler or the commit.
		return finished, cmp.Or(handlerErr, err)
	}
	return disconnected, cmp.Or(handlerErr, err)
}

// stillInTx returns a handler's error or, if it had none, any sign that the database has ended its transaction. A handler
// that ignores a deadlock on MySQL would otherwise have its message acknowledged, with its effects and its record undone.
func (c *consumer) stillInTx(ctx context.Context, tx driver.Tx, handlerErr error) error {
	if handlerErr != nil {
		return handlerErr
	}
	return driver.Of(c.store).RequireOpen(ctx, tx)
}

// take records new messages, or deletes a parked one, in a handler's transaction. A parked message always comes alone.
func (c *consumer) take(ctx context.Context, tx driver.Tx, arrivals []*arrival) (bool, error) {
	switch first := arrivals[0]; {
	case first.isParked:
		return c.tables.Unpark(ctx, tx, first.MessageRef)
	case len(arrivals) == 1:
		return c.tables.Claim(ctx, tx, first.MessageRef)
	}
	return c.tables.ClaimAll(ctx, tx, refsOf(arrivals))
}
