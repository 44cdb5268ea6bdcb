package transports

import (
	"context"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
)

// SubscriberConfig holds what subscribers of every broker need.
type SubscriberConfig struct {
	// Consumer names the reader: each name gets every message, and processes with one
	// name share them. It has 1 to 100 letters, digits, '.', '_' and '-'.
	Consumer string
	// Logger gets a few lines per outage. The default is slog's.
	Logger *slog.Logger
}

// TailOptions say where [Subscriber.Tail] starts.
type TailOptions struct {
	// FromStart includes what the broker still has. RabbitMQ keeps nothing, and refuses it.
	FromStart bool
	// Queue, on RabbitMQ, stands in for the consumer's queue as proof that the topic has
	// one. It must be bound to the topic, which cannot be checked: if none is, the tail
	// takes events that should wait in the outbox.
	Queue string
}

// Subscriber is a Watermill subscriber that loses nothing and keeps each key's order,
// through nacks, restarts and any number of processes.
//
// A key's next message comes only after an ack. After a nack the same message comes
// again, with a backoff of up to five seconds and no limit. A message's context ends if
// the message is taken back, as when the connection is lost.
//
// Subscribe fails if the broker cannot be used at that moment, and then rides out
// outages. SubscribeInitialize only creates what a subscription reads from.
type Subscriber interface {
	message.Subscriber
	message.SubscribeInitializer
	// Tail shows a topic's new messages without taking them from any consumer. Each must
	// be acknowledged. It may miss some if it is slow or loses its connection.
	Tail(ctx context.Context, topic string, options TailOptions) (<-chan *message.Message, error)
}
