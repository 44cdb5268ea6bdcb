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
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/support/retry"
)

// storeTimeout is the deadline of each call to the database outside a handler's transaction.
const storeTimeout = 15 * time.Second

// arrival is a message as it came, before middleware or a handler could change it.
type arrival struct {
	driver.Message
	isParked bool
	// lasts ends when the message is taken back: at shutdown, or when its partition moves.
	lasts context.Context
}

// The keys of a message's context name the inbox, since several may be in one process.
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
	result, err := in.try(ctx, a, msg, handle)
	if result == cutOff && ctx.Err() == nil {
		// One lost connection is the database's fault. A second may be the handler's, as when it times out.
		msg.Metadata = maps.Clone(a.Headers)
		result, err = in.try(ctx, a, msg, handle)
	}
	taken := result != notTaken
	switch {
	case err == nil && (taken || a.isParked):
	case err == nil: // It is a duplicate, or its key is held.
		err = in.park(a, nil)
	case a.lasts.Err() != nil:
		return errors.Join(a.lasts.Err(), err)
	case taken && !isOutage(err):
		err = in.park(a, err)
	}
	if err != nil {
		in.database.Failed(err)
	} else {
		in.database.Recovered()
	}
	return err
}

// reach is how far a transaction got.
type reach int

const (
	notTaken reach = iota
	answered
	cutOff
)

func (in *Inbox[Tx]) try(ctx context.Context, a *arrival, msg *message.Message, handle Handler[Tx]) (reach, error) {
	take := in.intake.Claim
	if a.isParked {
		take = in.intake.Unpark
	}
	var taken bool
	var handlerErr, probeErr error
	defer msg.SetContext(ctx)
	err := in.pool.Follow(ctx, func(ctx context.Context) error {
		msg.SetContext(ctx) // A handler may use either context, and both must end if the primary moves.
		return in.transact(ctx, func(tx Tx, exec driver.Exec) (err error) {
			if taken, err = take(ctx, exec, a.MessageRef); !taken {
				return err
			}
			if handlerErr = in.call(ctx, tx, msg, handle); handlerErr != nil {
				_, probeErr = exec(ctx, "SELECT 1")
			}
			return handlerErr
		})
	})
	switch {
	case !taken, errors.As(err, new(primary.MovedError)): // A failover is never the handler's fault.
		return notTaken, err
	case handlerErr != nil && isAnswer(probeErr), handlerErr == nil && isAnswer(err):
		return answered, cmp.Or(handlerErr, err)
	}
	return cutOff, cmp.Or(handlerErr, err)
}

// isAnswer reports whether a statement's outcome came over a connection that still works.
func isAnswer(err error) bool {
	refusal, fromServer := errors.AsType[*pgconn.PgError](err)
	return err == nil || errors.Is(err, pgx.ErrTxCommitRollback) || fromServer && refusal.SeverityUnlocalized == "ERROR"
}

func (in *Inbox[Tx]) call(ctx context.Context, tx Tx, msg *message.Message, handle Handler[Tx]) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	return handle(ctx, tx, msg)
}

// park stores a message with its handler's error, if it got that far.
func (in *Inbox[Tx]) park(a *arrival, cause error) error {
	ctx, cancel := context.WithTimeout(a.lasts, storeTimeout)
	defer cancel()
	if cause == nil {
		_, err := in.intake.Park(ctx, a.Message, nil)
		return err
	}
	failure := driver.HandlerFailure{Reason: retry.Reason(cause), Attempts: a.Attempts + 1, LetPass: in.config.LetPass}
	failure.Dead = isPermanent(cause) || failure.Attempts >= in.config.MaxAttempts
	failure.RetryIn = retry.Delay(failure.Attempts, in.config.RetryBackoff, in.config.MaxRetryBackoff)
	var noted bool
	var err error
	if a.isParked {
		noted, err = in.intake.Fail(ctx, a.MessageRef, failure)
	} else {
		noted, err = in.intake.Park(ctx, a.Message, &failure)
	}
	if logger := in.config.Logger.With("id", a.ID, "topic", a.Topic, "cause", failure.Reason); noted && failure.Dead {
		in.deadLetters.Do(func() { logger.ErrorContext(ctx, "outbox: dead letter; see `outbox dead list`") })
	} else if noted {
		in.retries.Do(func() {
			logger.WarnContext(ctx, "outbox: the handler failed; its key waits", "retry_in", failure.RetryIn.Round(time.Millisecond))
		})
	}
	return err
}

func (in *Inbox[Tx]) arrive(ctx context.Context, msg driver.Message, isParked bool) context.Context {
	return context.WithValue(ctx, arrivalKey{&in.config}, &arrival{Message: msg, isParked: isParked, lasts: ctx})
}
