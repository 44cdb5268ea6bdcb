package routing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// A batch is split into one sub-batch for each broker. The sub-batches are sent at the same time, and their outcomes,
// an error or nil for each message, are merged: a message is acknowledged only if every broker that it went to
// acknowledged it.
//
// For example, "orders" is mirrored to the brokers old and new, and "audit" goes to new alone:
//
//	message    old          new      merged
//	orders 1   stored       stored   stored
//	audit 1    -            stored   stored
//	orders 2   unavailable  stored   unavailable
//
// The forwarder, which retries failed events, sends orders 2 again. It goes to both brokers, since the router remembers
// nothing about messages. The broker new gets a duplicate, and neither broker misses an event.

// origin is what decides where a message goes. The tenant is empty unless the forwarder serves many.
type origin struct{ topic, tenant string }

// destination is where a batch sends one topic's messages.
type destination struct {
	topic   string
	brokers []string
	// refusal is set instead of the other fields if the topic cannot be sent now. It becomes the outcome of its messages.
	refusal error
}

// subBatch is the part of a batch that goes to one broker.
type subBatch struct {
	messages []transports.Message
	// positions holds the index of each message in the whole batch.
	positions []int
	outcomes  []error
}

// PublishBatch implements [transports.Transport]. It sends to all brokers at once, and returns when all have answered.
func (r *Router) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	byBroker, outcomes := r.split(messages)
	// A router that takes messages one by one sends them all to the same brokers, so a success is every broker's.
	hasSeveral := len(r.brokers) > 1
	protect := safeguards{breaksCircuit: hasSeveral, sparesAttempts: hasSeveral && r.traits.MaxSingleRequests == 0}
	var sending sync.WaitGroup
	for name, sub := range byBroker {
		sending.Go(func() { sub.outcomes = r.brokers[name].publish(ctx, sub.messages, protect) })
	}
	sending.Wait()
	for _, name := range slices.Sorted(maps.Keys(byBroker)) {
		byBroker[name].mergeInto(outcomes)
	}
	return outcomes
}

// split sorts the messages by broker, and gives each the name that its route sets for the topic. In the outcomes that
// it returns, only the messages that go to no broker have an error.
func (r *Router) split(messages []transports.Message) (byBroker map[string]*subBatch, outcomes []error) {
	byBroker = map[string]*subBatch{}
	outcomes = make([]error, len(messages))
	// A topic is looked up once per batch, so that a broker that comes back meanwhile cannot get only a key's later messages.
	destinations := map[origin]destination{}
	for i, m := range messages {
		from := origin{m.Topic, m.Message.Metadata[outbox.HeaderTenant]}
		to, known := destinations[from]
		if !known {
			to = r.destinationOf(from)
			destinations[from] = to
		}
		outcomes[i] = to.refusal
		m.Topic = to.topic
		for _, name := range to.brokers {
			sub := byBroker[name]
			if sub == nil {
				sub = &subBatch{}
				byBroker[name] = sub
			}
			sub.messages = append(sub.messages, m)
			sub.positions = append(sub.positions, i)
		}
	}
	return byBroker, outcomes
}

// destinationOf returns where a topic's messages go. It refuses the topic if it has no route, or if any of its brokers
// is known to be down.
func (r *Router) destinationOf(from origin) destination {
	route, found := r.routes.Find(from.topic)
	if !found {
		return destination{refusal: fmt.Errorf("%w: no route matches it; add one", transports.ErrTopicRefused)}
	}
	for _, name := range route.To {
		if err := r.brokers[name].refusal(); err != nil {
			return destination{refusal: err}
		}
	}
	return destination{topic: route.ForTenant(from.tenant).BrokerTopic(from.topic), brokers: route.To}
}

// mergeInto copies the sub-batch's failures into the outcomes of the whole batch. A failure that another broker has put
// there stays, unless it is [transports.ErrNotSent], which names no cause.
func (s *subBatch) mergeInto(merged []error) {
	for i, outcome := range s.outcomes {
		position := s.positions[i]
		if outcome != nil && (merged[position] == nil || errors.Is(merged[position], transports.ErrNotSent)) {
			merged[position] = outcome
		}
	}
}
