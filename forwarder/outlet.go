package forwarder

// How outlets work.
//
// An outlet is a transport with its own senders, queue of keys, backoff and evidence against failing events. A relay
// normally has one. Behind a router, each destination that takes events one by one, as a webhook does, gets another, so
// that no other route waits for it, backs off with it, or serves as proof that it works.
//
// Outlets share the in-memory buffer, so those slow ones have an [allowance] there.

import (
	"cmp"
	"slices"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

// batchSenders is how many batches an outlet has in flight, unless its transport takes events one by one.
// With two, one batch is encoded while the broker stores the other.
const batchSenders = 2

// outlet is one session's state of sending through a transport.
type outlet struct {
	transport  transports.Transport
	keepsOrder bool
	// senders is how many goroutines may publish at once, and wake is raised when there may be work for them.
	senders int
	wake    signal

	// The planner's mutex guards these.
	sendQueue sendQueue
	backoff   brokerBackoff
	blame     blame
	allowance allowance
}

// outlets finds each topic's outlet.
type outlets struct {
	// all has an outlet for each of parts.all, in the same order.
	all         []*outlet
	parts       transportParts
	topicPrefix string
}

// transportParts is a relay's transport, divided among the outlets.
type transportParts struct {
	all []transports.Transport
	// of returns the one that carries a topic, which has its prefix. It may be nil if there is only one.
	of func(topic string) transports.Transport
}

// partsOf takes a router apart, but not a wrapper around one, since that would bypass the wrapper.
func partsOf(transport transports.Transport) transportParts {
	router, isRouter := transport.(*routing.Router)
	if !isRouter {
		return transportParts{all: []transports.Transport{transport}}
	}
	parts := transportParts{of: func(topic string) transports.Transport { return router.Part(topic) }}
	for _, route := range router.Routes() {
		if part := parts.of(route.Topic); !slices.Contains(parts.all, part) {
			parts.all = append(parts.all, part)
		}
	}
	return parts
}

func newOutlets(parts transportParts, config Config, buffer *buffer, delays delays) outlets {
	result := outlets{parts: parts, topicPrefix: config.TopicPrefix}
	var slow []*outlet
	for _, part := range parts.all {
		traits := part.Traits()
		o := &outlet{
			transport: part, keepsOrder: traits.KeepsOrder, senders: batchSenders, wake: newSignal(),
			backoff: brokerBackoff{delays: delays}, blame: newBlame(config, delays),
		}
		batchSize := buffer.sizes.batch
		if traits.MaxSingleRequests > 0 {
			o.senders, o.keepsOrder, o.backoff.sendsSingly = traits.MaxSingleRequests, false, true
			batchSize = 1
			slow = append(slow, o)
		}
		o.sendQueue = newSendQueue(config.Topics, batchSize, buffer.batchBytes(), o.keepsOrder)
		result.all = append(result.all, o)
	}
	if len(result.all) > 1 {
		for _, o := range slow {
			o.allowance.maxEvents = max(2, buffer.sizes.buffer/2/len(slow))
			o.allowance.maxBytes = max(2, buffer.maxBytes/2/len(slow))
			o.allowance.maxDraining = max(2, maxDrainingKeys/2/len(slow))
		}
	}
	return result
}

// of takes a topic's name without the prefix.
func (set *outlets) of(topic string) *outlet {
	if len(set.all) == 1 {
		return set.all[0]
	}
	return set.all[slices.Index(set.parts.all, set.parts.of(set.topicPrefix+topic))]
}

// keepOrder reports whether every outlet takes many events of a key in one batch.
func (set *outlets) keepOrder() bool {
	return !slices.ContainsFunc(set.all, func(o *outlet) bool { return !o.keepsOrder })
}

// mayRead reports whether a topic's outlet has room in its allowance for another read.
func (set *outlets) mayRead(topic string) bool { return set.of(topic).allowance.fitsRead() }

func (set *outlets) wakeSenders() {
	for _, o := range set.all {
		o.wake.raise()
	}
}

// outageReason returns why a broker seems to be down, or "" if none does.
func (set *outlets) outageReason() (reason string) {
	for _, o := range set.all {
		reason = cmp.Or(reason, o.backoff.outageReason())
	}
	return reason
}
