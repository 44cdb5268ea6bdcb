package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// This file handles one message, whether it comes from the broker or has been parked. One transaction takes the
// message and runs the handler. To take a new message is to record its id, and to take a parked one is to delete it.
//
//   - If that commits, the message is done.
//   - If a new message cannot be taken, it is a duplicate or its key has a parked message. It is then
//     parked in its turn, which does nothing to a duplicate.
//   - If the handler fails, the message is parked with the error, to be tried again later.
//   - If the database fails, nothing is stored, and the message comes again from where it was.

// storeTimeout is the deadline of each call to the database outside a handler's transaction.
const storeTimeout = 15 * time.Second

// arrival is a message as it came, before middleware or a handler could change it.
type arrival struct {
	driver.Message
	isParked bool
	// lifetime ends when the message is taken back: at shutdown, or when its partition moves.
	lifetime context.Context
}

// These are keys for a message's context. Each holds the address of its inbox's settings, so that
// an inbox does not find what another in the same process has put there.
type (
	arrivalKey struct{ inbox *Config }
	txKey      struct{ inbox *Config }
)

var errBypassed = errors.New("outbox: this message did not come through the inbox's Subscriber, so nothing would retry it; " +
	"give the router inbox.Subscriber(subscriber)")

// process returns nil once the broker may forget the message: it is handled, parked or a duplicate.
func (in *Inbox[Tx]) process(msg *message.Message, handle Handler[Tx]) error {
	ctx := msg.Context()
	a, found := ctx.Value(arrivalKey{&in.config}).(*arrival)
	if !found {
		return errBypassed
	}
	reached, err := in.try(ctx, a, msg, handle)
	if reached == disconnected && ctx.Err() == nil {
		// A connection that is lost once is blamed on the database, and costs no attempt. If it is lost again,
		// the handler may be the cause, as when it runs into a server's time-out.
		msg.Metadata = maps.Clone(a.Headers)
		reached, err = in.try(ctx, a, msg, handle)
	}
	taken := reached != notTaken
	switch {
	case err == nil && (taken || a.isParked): // It is handled, or it stays parked.
	case err == nil: // It is a duplicate, or its key is held.
		err = in.park(a, nil)
	case a.lifetime.Err() != nil:
		return errors.Join(a.lifetime.Err(), err)
	case taken && !isOutage(err):
		err = in.park(a, err)
	}
	if err != nil {
		in.databaseLog.Failed(err)
	} else {
		in.databaseLog.Recovered()
	}
	return err
}

// progress is how far a try at a message got, which decides who is blamed for an error.
type progress int

const (
	// notTaken means that the handler did not run, or was cancelled by a failover.
	notTaken progress = iota
	// finished means that the handler ran, and the database answered to the end.
	finished
	// disconnected means that the handler ran, and the connection was lost.
	disconnected
)

// try takes a message and runs its handler, in one transaction.
func (in *Inbox[Tx]) try(ctx context.Context, a *arrival, msg *message.Message, handle Handler[Tx]) (progress, error) {
	take := in.tables.Claim
	if a.isParked {
		take = in.tables.Unpark
	}
	var taken, connectedAfterFailure bool
	var handlerErr error
	defer msg.SetContext(ctx)
	err := in.pool.Follow(ctx, func(ctx context.Context) error {
		msg.SetContext(ctx) // A handler may use either context, and both must end if the primary moves.
		return in.transact(ctx, func(tx Tx, plain driver.Tx) (err error) {
			if taken, err = take(ctx, plain, a.MessageRef); !taken {
				return err
			}
			if handlerErr = in.call(ctx, tx, msg, handle); handlerErr != nil {
				connectedAfterFailure = in.pool.IsConnected(ctx, plain)
			}
			return handlerErr
		})
	})
	switch {
	case !taken, errors.Is(err, driver.ErrFailover):
		return notTaken, err
	case connectedAfterFailure, handlerErr == nil && in.pool.IsAnswer(err):
		return finished, cmp.Or(handlerErr, err)
	}
	return disconnected, cmp.Or(handlerErr, err)
}

// call runs a handler, and turns a panic into an error.
func (in *Inbox[Tx]) call(ctx context.Context, tx Tx, msg *message.Message, handle Handler[Tx]) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle(ctx, tx, msg)
}

// park stores a message for later, with its handler's error as the cause. That is nil if the handler has not run.
func (in *Inbox[Tx]) park(a *arrival, cause error) error {
	ctx, cancel := context.WithTimeout(a.lifetime, storeTimeout)
	defer cancel()
	if cause == nil {
		_, err := in.tables.Park(ctx, a.Message, nil)
		return err
	}
	failure := driver.HandlerFailure{Reason: retry.Reason(cause), Attempts: a.Attempts + 1, LetPass: in.config.LetPass}
	failure.Dead = isPermanent(cause) || failure.Attempts >= in.config.MaxAttempts
	failure.RetryIn = retry.Delay(failure.Attempts, in.config.RetryBackoff, in.config.MaxRetryBackoff)
	var noted bool
	var err error
	if a.isParked {
		noted, err = in.tables.Fail(ctx, a.MessageRef, failure)
	} else {
		noted, err = in.tables.Park(ctx, a.Message, &failure)
	}
	logger := in.config.Logger.With("id", a.ID, "topic", a.Topic, "cause", failure.Reason)
	if noted && failure.Dead {
		in.deadLetterLog.Do(func() { logger.ErrorContext(ctx, "outbox: dead letter; see `outbox dead list`") })
	} else if noted {
		in.retryLog.Do(func() {
			logger.WarnContext(ctx, "outbox: the handler failed; its key waits",
				"retry_in", failure.RetryIn.Round(time.Millisecond))
		})
	}
	return err
}

// withArrival returns the context for a message on its way to [Inbox.process].
func (in *Inbox[Tx]) withArrival(ctx context.Context, msg driver.Message, isParked bool) context.Context {
	return context.WithValue(ctx, arrivalKey{&in.config}, &arrival{Message: msg, isParked: isParked, lifetime: ctx})
}
