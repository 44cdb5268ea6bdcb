package delivery

import "context"

// Terms are what an inbox and one of this module's subscribers tell each other as a subscription starts. They travel in
// the context of Subscribe, since Watermill's interface has no other room, and so also pass through any decorator
// around the subscriber. Any other subscriber leaves them as they are.
type Terms struct {
	// PassThrough is set by an inbox that forms batches. The subscriber then sends all that it reads ahead in the
	// broker's order, without waiting for acks. The inbox keeps each key's order itself, and never nacks.
	PassThrough bool

	// Accepted is set by the subscriber, along with the rest, by the time that Subscribe returns.
	Accepted bool
	// Slots has room for the subscriber's Concurrency, and is nil if that is zero. The inbox takes
	// slots too, for its parked messages and its batches.
	Slots Slots
	// Consumer is the name under which the subscriber reads at its broker.
	Consumer string
}

type termsKey struct{}

// WithTerms returns a context for Subscribe.
func WithTerms(ctx context.Context, terms *Terms) context.Context {
	return context.WithValue(ctx, termsKey{}, terms)
}

// NameConsumer fills in [Terms.Consumer], if ctx carries terms. A subscriber calls it before [NewDispatcher].
func NameConsumer(ctx context.Context, name string) {
	if terms, found := ctx.Value(termsKey{}).(*Terms); found && !terms.Accepted {
		terms.Consumer = name
	}
}

// acceptTerms fills in the terms that ctx carries, and returns them, or nil if there are none. It leaves alone terms
// that are accepted already, as when a handler subscribes with its own message's context.
func acceptTerms(ctx context.Context, slots Slots) *Terms {
	terms, found := ctx.Value(termsKey{}).(*Terms)
	if !found || terms.Accepted {
		return nil
	}
	terms.Accepted, terms.Slots = true, slots
	return terms
}
