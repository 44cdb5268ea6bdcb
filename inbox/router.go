package inbox

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

var (
	errProduced = errors.New("the handler returned messages, which would be published outside its transaction; " +
		"enqueue events in it instead")
	errNoMiddleware = errors.New("outbox: this handler has no transaction; add the inbox's Middleware to it")
)

// Middleware is Watermill router middleware that does for a handler what [Inbox.Consume] does: it runs the handler
// in a transaction, drops duplicates, and retries failures. The router must subscribe through [Inbox.Subscriber].
//
// Middleware added after it runs inside the transaction and sees the handler's errors, as a circuit breaker must. Add a throttle
// before it, so that no transaction is open while a message waits. Leave out Watermill's Retry, PoisonQueue and InstantAck, since
// the inbox itself decides when a message is retried, given up or acknowledged. A handler must not return messages, which would
// be published outside its transaction. If it does, the incoming message becomes a dead letter, which waits for an operator.
func (in *Inbox[Tx]) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		return nil, in.processMessage(msg, func(ctx context.Context, tx Tx, msg *message.Message) error {
			msg.SetContext(context.WithValue(ctx, txKey{in.consumer}, tx))
			produced, err := next(msg)
			if err == nil && len(produced) > 0 {
				return Permanent(errProduced)
			}
			return err
		})
	}
}

// Tx returns the transaction that [Inbox.Middleware] has put in a message's context.
func (in *Inbox[Tx]) Tx(ctx context.Context) (Tx, bool) {
	tx, found := ctx.Value(txKey{in.consumer}).(Tx)
	return tx, found
}

// HandlerFunc adapts a [Handler] for a Watermill router, by passing it the transaction from
// the message's context. The router must use [Inbox.Middleware], which opens that transaction.
func (in *Inbox[Tx]) HandlerFunc(handle Handler[Tx]) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		tx, found := in.Tx(msg.Context())
		if !found {
			return errNoMiddleware
		}
		return handle(msg.Context(), tx, msg)
	}
}
