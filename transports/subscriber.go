package transports

import (
	"context"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
)

// MaxConcurrency is the highest [SubscriberConfig.Concurrency].
const MaxConcurrency = 1000

// SubscriberConfig holds the settings that the subscribers of all brokers have in common.
type SubscriberConfig struct {
	// Consumer names the application that reads, as a consumer group does in Kafka. Each name gets every message, and
	// processes with the same name share the messages. The name is required. It has 1 to 100 letters, digits, '.', '_'
	// and '-', and starts with a letter or a digit.
	Consumer string
	// Concurrency is how many messages of different keys a subscription may have in hand at once, up to
	// [MaxConcurrency]. Each key's messages still come one at a time and in order, and a message without an aggregate
	// id is a key of its own. The subscriber then reads ahead, by at most 10,000 messages and 32 MiB.
	//
	// With the default of zero, one message is in hand at a time, or on Kafka one for each partition.
	Concurrency int
	// Logger gets a few lines per outage. The default is [slog.Default].
	Logger *slog.Logger
}

// TailOptions say where [Subscriber.Tail] starts.
type TailOptions struct {
	// FromStart includes the past messages that the broker still has. RabbitMQ keeps none, so its Tail returns an
	// error.
	FromStart bool
	// Queue is for RabbitMQ only. There a tail reads through a temporary queue, and if that were the topic's only
	// queue, the tail would take events that should wait in the outbox. So Tail first checks that the consumer's queue
	// exists, or the queue that is named here. The queue must be bound to the topic, which Tail cannot check.
	Queue string
}

// Subscriber is a Watermill subscriber that loses nothing and keeps the order of each key, which is an aggregate's id,
// through nacks, restarts and any number of processes. A message can be delivered more than once.
//
// A key's next message comes only after an ack. After a nack the same message comes again, without limit, and with a
// backoff of up to five seconds. A message's context ends if the broker takes the message back, as when the connection
// is lost. The handler should then stop, because the message will be delivered again, perhaps to another process.
//
// Subscribe returns an error if the broker cannot be used at that moment. Once it has succeeded, the subscription
// reconnects through any outage, and its channel is closed only when the context ends or on Close.
//
// SubscribeInitialize creates what a subscription reads from, so that messages are kept for the consumer before it
// first runs. It reads nothing, and is safe to repeat.
//
// Close ends all subscriptions and waits for them, and unacknowledged messages stay with the broker. Close is safe to
// repeat, and Subscribe fails after it.
type Subscriber interface {
	message.Subscriber
	message.SubscribeInitializer
	// Tail shows a topic's new messages without taking them from any consumer. Each message must be acknowledged. A
	// tail may miss messages if it is slow or loses its connection.
	Tail(ctx context.Context, topic string, options TailOptions) (<-chan *message.Message, error)
}

// LagReader is an optional interface of a [Subscriber] or a [Transport] that can tell how far behind a consumer is.
// Those for Kafka, RabbitMQ, Redis Streams and SQS implement it.
type LagReader interface {
	// Lag returns how many of a topic's messages the broker still owes to a consumer, as nearly as it can tell. The
	// topic has the name that the broker knows it by. Lag changes nothing at the broker, and returns soon after ctx ends.
	Lag(ctx context.Context, consumer, topic string) (int64, error)
}
