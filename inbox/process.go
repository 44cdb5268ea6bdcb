package inbox

import (
	"context"
	"errors"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"
)

// This file decides what becomes of one message, whether it comes from the broker or has been parked. One transaction
// takes the message and runs the handler. To take a new message is to record its id, and to take a parked one is to delete it.
//
//   - If that commits, the message is done.
//   - If a new message cannot be taken, it is a duplicate or its key has a parked message. It is then
//     parked behind that one, which does nothing to a duplicate.
//   - If the handler fails, the message is parked with the error, to be tried again later.
//   - If the database fails, nothing is stored, and the message comes again from where it was.
//
// On its way to the handler, a message passes these in order:
//
//	process       here: parks it if the try fails
//	tryInTurn     try.go: waits until no earlier try at the same message is running
//	tryWithMarks  crash.go: guards against a message that kills the process, and waits for a connection
//	try           try.go: starts a goroutine, and gives it up if it ignores an interruption
//	handleInTx    try.go: takes the message in a transaction; or handleWithoutTx
//	watchHandler  try.go: calls the handler, with its time-out

var errBypassed = errors.New("outbox: this message did not come through the inbox's Subscriber, so nothing would retry it; " +
	"give the router inbox.Subscriber(subscriber)")

// boundHandler is a handler with its messages filled in. It may be called again after a failure.
type boundHandler[Tx any] func(ctx context.Context, tx Tx) error

// processMessage is [Inbox.process] for a message that has come through [Inbox.Subscriber].
func (in *Inbox[Tx]) processMessage(msg *message.Message, handle Handler[Tx]) error {
	ctx := msg.Context()
	a, found := ctx.Value(arrivalKey{in.consumer}).(*arrival)
	if !found {
		return errBypassed
	}
	isRepeat := false
	return in.process(ctx, a, func(handlerCtx context.Context, tx Tx) error {
		if isRepeat {
			msg.Metadata = maps.Clone(a.Headers)
		}
		isRepeat = true
		msg.SetContext(handlerCtx) // A handler may use either context, and both must end together.
		defer msg.SetContext(ctx)
		return handle(handlerCtx, tx, msg)
	})
}

// process returns nil once the broker may forget the message: it is handled, parked or a duplicate.
func (in *Inbox[Tx]) process(ctx context.Context, a *arrival, handle boundHandler[Tx]) (err error) {
	s, arrivals := a.subscription, []*arrival{a}
	s.activity.begin(arrivals)
	defer func() { s.end(a.lifetime, arrivals, err) }()
	reached, err := in.tryInTurn(ctx, arrivals, handle)
	if reached == disconnected && ctx.Err() == nil {
		// A connection that is lost once is blamed on the database, and costs no attempt. If it is lost again,
		// the handler may be the cause, as when it runs into a server's time-out.
		reached, err = in.tryInTurn(ctx, arrivals, handle)
	}
	taken := reached != notTaken
	switch {
	case err == nil && (taken || a.isParked): // It is handled, or it stays parked.
		return nil
	case err == nil: // It is a duplicate, or its key is held.
		return in.park(a, nil)
	case a.lifetime.Err() != nil:
		return errors.Join(a.lifetime.Err(), err)
	case taken && !isOutage(err):
		return in.park(a, err)
	}
	return err
}

// end notes how the work on some messages has ended. Unless they were taken back, a failure means that they come again.
func (s *subscription) end(lifetime context.Context, arrivals []*arrival, err error) {
	isElsewhere := errors.Is(err, errBusy)
	s.activity.end(arrivals, err != nil && lifetime.Err() == nil && !isElsewhere)
	if err == nil {
		s.noteProgress()
	} else if !isElsewhere {
		s.noteFailure(lifetime, err)
	}
}

func (s *subscription) noteProgress() {
	s.databaseLog.Recovered()
	s.activity.noteProgress()
}

// noteFailure logs and reports an error that keeps messages where they are, unless the end of ctx has caused it.
func (s *subscription) noteFailure(ctx context.Context, err error) {
	if ctx.Err() == nil {
		s.databaseLog.Failed(err)
		s.activity.noteFailure(err)
	}
}
