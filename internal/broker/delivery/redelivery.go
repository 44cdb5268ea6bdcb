package delivery

import "context"

type redeliveryKey struct{}

// AsRedelivery marks the context that a subscriber passes to [SendUntilAcked] with a message that the
// broker has delivered before and may drop if that goes on, as RabbitMQ does at a queue's
// delivery limit. An inbox takes such a message off the broker before it runs any handler.
//
// The mark is in the context and not in a header, so that no publisher can set it and it is
// never stored. A broker that redelivers without limit has no use for it.
func AsRedelivery(ctx context.Context) context.Context {
	return context.WithValue(ctx, redeliveryKey{}, true)
}

// IsRedelivery reports whether a message's context has the mark of [AsRedelivery].
func IsRedelivery(ctx context.Context) bool {
	return ctx.Value(redeliveryKey{}) != nil
}
