package delivery

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/support/retry"
)

// SendUntilAcked sends msg to out, and again after each nack, with a backoff. It returns true once the message is
// acknowledged, and false if ctx ends first. Each try gets a fresh copy, so a handler's changes to the headers do not
// last.
//
// A nack is never passed on to the broker, because the broker could then deliver later messages ahead of this one.
func SendUntilAcked(ctx context.Context, out chan<- *message.Message, msg *message.Message) bool {
	for nacks := 1; ctx.Err() == nil; nacks++ {
		if SendOnce(ctx, out, msg.Copy()) {
			return true
		}
		retry.Sleep(ctx, retry.OutageDelay(nacks))
	}
	return false
}

// SendOnce sends msg to out and waits for its ack or nack. It returns true for an ack, and false for a nack or if ctx
// ends first. The message gets a context that ends when SendOnce returns, which tells a handler that is still at work
// to stop.
func SendOnce(ctx context.Context, out chan<- *message.Message, msg *message.Message) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
		return false
	}
	return AwaitAck(ctx, msg)
}

// AwaitAck waits until msg is acked or nacked or ctx ends, and reports whether msg was acked.
func AwaitAck(ctx context.Context, msg *message.Message) bool {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	select {
	case <-msg.Acked(): // An ack counts even if ctx ended at the same moment, which saves a duplicate.
		return true
	default:
		return false
	}
}
