// Package transports is the contract between the outbox and a message broker. The forwarder, which reads the outbox's
// pending events, publishes them through a [Transport], and consumers read through a [Subscriber]. The subpackages
// implement both for Kafka, RabbitMQ, Redis Streams and SQS, and a Transport for BullMQ and webhooks. [Wrap] makes a
// Transport of any other Watermill publisher.
//
// A transport only sends messages and classifies their failures. The forwarder batches, orders and retries. A message's
// outcome is the error that the transport returns for it, and its key is the id of its event's aggregate.
//
// The interfaces here will never gain a method. A new ability comes as a field of [Traits] or [Message], or as an
// optional interface such as [Diagnoser].
package transports

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Message is a Watermill message with its destination.
type Message struct {
	// Topic is the destination's name at the broker, with any topic prefix already added.
	Topic string
	// Key is the aggregate id. Messages with the same topic and key must reach consumers in the order in which the
	// broker stored them.
	Key string
	// Message holds the event's id as its UUID, the headers as its Metadata, and the payload.
	Message *message.Message
	// ReplayID is zero unless an operator has had the event sent again from history. It then differs for each replay, so
	// that a broker which drops repeated ids can tell a replay from a retry.
	ReplayID int64
}

// Transport sends batches of messages to a broker. It must be safe for concurrent use. The forwarder never closes a
// transport; that is up to whoever made it.
//
// Package conformance tests an implementation against this contract.
type Transport interface {
	// PublishBatch sends the messages, which may have different topics, and returns one outcome for each, in the same
	// order. With any other number of outcomes the whole batch counts as [ErrUnavailable].
	//
	// A nil outcome means that the broker has acknowledged storing the message. The event then leaves the outbox, so a
	// nil that is returned any earlier can lose it. Any other outcome should wrap [ErrUnavailable],
	// [ErrPartitionUnavailable], [ErrTopicRefused], [ErrRejected] or [ErrNotSent]. The outcome's text is logged and
	// stored, so it must hold no password or payload. A failure is always safe to report: if the message was stored
	// after all, sending it again only makes a duplicate.
	//
	// A batch has at most one message for each topic and key, unless [Traits.KeepsOrder] is set. Calls may overlap, but
	// a forwarder does not send a key again until the call that has that key has returned. A transport need not retry,
	// and must not retry in a way that lets a key's later message be stored first.
	//
	// PublishBatch must return soon after ctx ends, with [ErrUnavailable] for each message that it is still waiting
	// for. With [Traits.MaxSingleRequests] that error may be unclassified, since the message may be what takes so long.
	// PublishBatch must not change the messages.
	PublishBatch(ctx context.Context, messages []Message) []error

	// Ping returns nil if the broker would take messages now, [errors.ErrUnsupported] if there is no way to tell, and
	// otherwise the reason why it would not. Ping must store no message, and must return soon after ctx ends.
	//
	// The forwarder calls Ping after a failure that could be an outage, to tell an outage from a bad message.
	Ping(ctx context.Context) error

	// Traits describes the transport. The answer must never change, and must not need the broker.
	Traits() Traits
}

// Traits is what the forwarder may assume of a transport. The zero value is always safe.
type Traits struct {
	// System names the kind of broker, such as "kafka", for metrics and traces.
	System string
	// KeepsOrder promises that within a batch, a message is stored only after every earlier message with the same topic
	// and key has been, whatever fails. Given a1, a2 and a3 of one key, the broker may end up with a1 alone, or with a1
	// and a2, but never with a1 and a3.
	//
	// Without KeepsOrder a batch holds one message per key, so each key advances by one message per round trip.
	KeepsOrder bool
	// MaxSingleRequests, if above zero, says that each message is a request of its own, which may be slow, and how many
	// the destination takes at once. The forwarder then calls PublishBatch with one message at a time, up to that many
	// times at once, so that no key waits for another's answer. A transport that sends batches leaves it zero.
	MaxSingleRequests int
}

// Publisher is a [Transport] that is also an ordinary Watermill publisher, for use without a forwarder. Its Close
// releases what the publisher opened.
type Publisher interface {
	Transport
	message.Publisher
}
