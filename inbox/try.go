package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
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

// progress is how far a try at some messages got, which decides who is blamed for an error.
type progress int

const (
	// notTaken means that the handler did not run, or that the database has undone or lost its work.
	notTaken progress = iota
	// finished means that any error is the handler's.
	finished
	// disconnected means that the handler ran, and the connection was lost.
	disconnected
)

// interruption is why a handler is given up.
type interruption struct{ reason string }

func (i interruption) Error() string { return i.reason }

func (interruption) Unwrap() error { return driver.ErrInterrupted }

var errParkedByOperator = Permanent(interruption{"an operator has parked it"})

// try takes some messages of one subscription, and runs their handler.
func (in *Inbox[Tx]) try(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx]) (progress, error) {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	watched := func(ctx context.Context, tx Tx) error {
		inTx := func(ctx context.Context) error { return handle(ctx, tx) }
		return arrivals[0].subscription.watchHandler(ctx, arrivals, interrupt, inTx)
	}
	reached, err := finished, error(interruption{"the handler ended its goroutine"})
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
	case <-ctx.Done():
	}
	cause := context.Cause(ctx)
	if !errors.Is(cause, driver.ErrInterrupted) {
		<-returned
		return reached, err
	}
	select {
	case <-returned:
		if err == nil {
			return reached, nil
		}
	case <-time.After(interruptionGrace):
		in.config.Logger.ErrorContext(ctx, "outbox: a handler ignores its context, and is left running without its transaction",
			"id", arrivals[0].ID, "topic", arrivals[0].Topic, "cause", cause)
	}
	return finished, cause
}

// watchHandler calls a handler, and has it interrupted at its time-out or when an operator asks. It turns a panic into an error.
func (s *subscription) watchHandler(
	ctx context.Context, arrivals []*arrival, interrupt context.CancelCauseFunc, handle func(context.Context) error,
) (err error) {
	defer s.activity.whileHandling(arrivals, interrupt)()
	if limit := s.config.HandlerTimeout; limit > 0 {
		var cancel context.CancelFunc
		timedOut := interruption{"the handler did not return within its time-out of " + limit.String()}
		ctx, cancel = context.WithTimeoutCause(ctx, limit, timedOut)
		defer cancel()
		interruptIfLate := func() {
			if errors.Is(context.Cause(ctx), timedOut) {
				interrupt(timedOut)
			}
		}
		context.AfterFunc(ctx, interruptIfLate)
		defer interruptIfLate() // The handler may notice its deadline, and return, before the function above has run.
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
func (in *Inbox[Tx]) handleInTx(ctx context.Context, arrivals []*arrival, handle boundHandler[Tx]) (progress, error) {
	var taken, connectedAfterFailure bool
	var handlerErr error
	err := in.pool.Follow(ctx, func(ctx context.Context) error {
		return in.transact(ctx, func(tx Tx, plain driver.Tx) (err error) {
			if taken, err = in.take(ctx, plain, arrivals); !taken {
				return cmp.Or(err, errNotAllTaken)
			}
			if handlerErr = handle(ctx, tx); handlerErr != nil && ctx.Err() == nil {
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
	case connectedAfterFailure, handlerErr == nil && in.pool.IsAnswer(err):
		return finished, cmp.Or(handlerErr, err)
	}
	return disconnected, cmp.Or(handlerErr, err)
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
