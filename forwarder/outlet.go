package forwarder

// How outlets work.
//
// An outlet is a transport with its own senders, queue of keys, backoff and evidence against failing events. A relay
// normally has one. Behind a router, each destination that takes events one by one, as a webhook does, gets another, so
// that no other route waits for it, backs off with it, or serves as proof that it works.
//
// Outlets share the in-memory buffer, so those slow ones have an allowance there. For example, with one webhook:
//
//  1. Its topic "mail" has a backlog. The scan of all topics admits mail events until the outlet holds 4,000, half the buffer.
//  2. At the next mail event, the topic gets a lane: the scan goes on without it, and it is read apart.
//  3. The lane is read only while the outlet holds at most 2,000 events, and then by no more than would fit.
//  4. Once the lane has caught up, the scan of all topics reads mail again.

import (
	"cmp"
	"slices"

	"github.com/outbox/outbox/internal/driver"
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
		if traits.Concurrency > 0 {
			o.senders, o.keepsOrder, o.backoff.sendsSingly = traits.Concurrency, false, true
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
		}
	}
	return result
}

// of takes a topic's name without the prefix.
func (os *outlets) of(topic string) *outlet {
	if len(os.all) == 1 {
		return os.all[0]
	}
	return os.all[slices.Index(os.parts.all, os.parts.of(os.topicPrefix+topic))]
}

// keepOrder reports whether every outlet takes many events of a key in one batch.
func (os *outlets) keepOrder() bool {
	return !slices.ContainsFunc(os.all, func(o *outlet) bool { return !o.keepsOrder })
}

// hasRoom reports whether more events of a topic are worth reading, as far as its outlet's allowance goes.
func (os *outlets) hasRoom(topic string) bool { return os.of(topic).allowance.hasRoom() }

func (os *outlets) wakeSenders() {
	for _, o := range os.all {
		o.wake.raise()
	}
}

// outageReason returns why a broker seems to be down, or "" if none does.
func (os *outlets) outageReason() (reason string) {
	for _, o := range os.all {
		reason = cmp.Or(reason, o.backoff.outageReason())
	}
	return reason
}

// allowance counts an outlet's unpublished events in the buffer, and limits them unless maxEvents is zero.
type allowance struct {
	events, bytes       int
	maxEvents, maxBytes int
}

func (a *allowance) charge(events, bytes int) {
	a.events += events
	a.bytes += bytes
}

func (a *allowance) isUsedUp() bool {
	return a.maxEvents > 0 && (a.events >= a.maxEvents || a.bytes >= a.maxBytes)
}

// hasRoom reports whether the result of a read that has been narrowed would fit.
func (a *allowance) hasRoom() bool {
	return a.maxEvents == 0 || a.events <= a.maxEvents/2 && a.bytes <= a.maxBytes/2
}

// narrow lowers the limits of a read that may return events of the outlet.
func (a *allowance) narrow(limits *driver.Limits) {
	if a.maxEvents > 0 {
		limits.Events = min(limits.Events, a.maxEvents/2)
		limits.Bytes = min(limits.Bytes, a.maxBytes/2)
	}
}
