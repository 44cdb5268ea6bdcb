package delivery

import "context"

type redeliveryKey struct{}

// AsRedelivery marks a context as that of a message which the broker has delivered before, and may drop if it is
// delivered too often, as RabbitMQ does at a queue's delivery limit. A subscriber passes the marked context to
// [SendUntilAcked]. An inbox then saves the message in its own table and acknowledges it before running any handler.
//
// The mark is in the context and not in a header, so that no publisher can set it and it is never stored. A subscriber
// whose broker redelivers without limit does not need the mark.
func AsRedelivery(ctx context.Context) context.Context {
	return context.WithValue(ctx, redeliveryKey{}, true)
}

// IsRedelivery reports whether a message's context has the mark of [AsRedelivery].
func IsRedelivery(ctx context.Context) bool {
	return ctx.Value(redeliveryKey{}) != nil
}
