// Package transports is the contract between the forwarder and a message broker.
// Its subpackages implement it for Kafka, RabbitMQ and Redis Streams, and [Wrap]
// adapts any other Watermill publisher.
//
// A transport only sends and classifies. The forwarder batches, orders and retries.
//
// The interfaces here will never gain a method. A new ability comes as a field of [Traits]
// or [Message], or as an optional interface such as [Diagnoser].
package transports

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

// The outcomes of a message that was not acknowledged. A transport wraps one of
// them around the cause. An error that matches none counts as an attempt against
// the event, but only once the broker is known to be working.
var (
	// ErrUnavailable means that the broker is down, or that the outcome is unknown.
	// The forwarder backs off and sends again. No attempt is spent.
	ErrUnavailable = errors.New("broker unavailable")
	// ErrPartitionUnavailable means that the broker is up, but not the part of it
	// that stores this key. The key waits while others flow. No attempt is spent.
	ErrPartitionUnavailable = errors.New("partition unavailable")
	// ErrTopicRefused means that the topic takes no messages for now. The forwarder
	// pauses the topic and probes it. No attempt is spent.
	ErrTopicRefused = errors.New("topic refused")
	// ErrRejected means that the broker will never take this message. The event
	// becomes a dead letter.
	ErrRejected = errors.New("message rejected")
	// ErrNotSent means that the transport did not try, because an earlier message
	// failed or time ran short. The forwarder sends it again.
	ErrNotSent = errors.New("message not sent")
)

// Message is a Watermill message with its destination.
type Message struct {
	Topic string
	// Key is the aggregate id. Messages with the same topic and key must reach
	// consumers in the order in which they were stored.
	Key     string
	Message *message.Message
}

// Transport sends batches to a broker. It must be safe for concurrent use.
type Transport interface {
	// PublishBatch returns one outcome for each message, in the same order. Nil
	// means that the broker has acknowledged storing that message.
	//
	// It must return soon after ctx ends, and report what it is still waiting for
	// as [ErrUnavailable]. It must not change the messages.
	PublishBatch(ctx context.Context, messages []Message) []error
	// Ping returns nil if the broker would take messages now, and
	// [errors.ErrUnsupported] if there is no way to tell. The forwarder uses it to
	// tell an outage from a bad message.
	Ping(ctx context.Context) error
	// Traits describes the transport. The answer must not change.
	Traits() Traits
}

// Traits is what the forwarder may assume of a transport. The zero value is always safe.
type Traits struct {
	// System names the broker, such as "kafka".
	System string
	// KeepsOrder promises that within a batch a message is stored only after every
	// earlier one with its topic and key, whatever fails. Without it, a batch holds
	// one message per key.
	KeepsOrder bool
}

// Publisher is a transport that is also an ordinary Watermill publisher.
type Publisher interface {
	Transport
	message.Publisher
}
