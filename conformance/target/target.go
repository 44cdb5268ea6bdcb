// Package target describes a broker to the conformance suite and to `outbox compare`.
package target

import (
	"context"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// Dial opens a TCP connection that the suite can cut or stall, or on which it can drop the replies.
// A client may run TLS over the connection.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Broker is a transport and its subscriber. Its functions may be called at the same time.
type Broker struct {
	// Open returns a new transport, which is closed after use if it is an [io.Closer].
	// Unless the transport connects through dial, the scenarios about its connections are not run.
	Open func(dial Dial) (transports.Transport, error)
	// OpenSubscriber returns a new subscriber for a topic's one consumer, which carries on
	// where the last subscriber left off. It must keep each key's order.
	OpenSubscriber func(dial Dial, topic string) (message.Subscriber, error)
	// CreateTopic makes a topic and its consumer, which gets all that is published from
	// then on. Names have letters, digits and underscores.
	CreateTopic func(ctx context.Context, topic string) error

	// The rest are optional.

	// OpenConcurrentSubscriber is OpenSubscriber for a subscriber that has up to that many messages of different keys in
	// hand at once. With 0 it is the same as OpenSubscriber, and either may carry on where the other left off. If the
	// field is nil, the scenarios of concurrent consumers are not in the results at all.
	OpenConcurrentSubscriber func(dial Dial, topic string, concurrency int) (message.Subscriber, error)
	// DeleteTopic undoes CreateTopic. It is also called if that failed or was cut short.
	DeleteTopic func(ctx context.Context, topic string) error
	// Poison changes an event so that the broker refuses it for good.
	Poison func(event *outbox.Event)
	// Durability reports how safely the broker has stored a message of the topic by the time that it acknowledges the message.
	Durability func(ctx context.Context, topic string) (Durability, error)
}

// Durability describes how safe a message is once the broker has acknowledged it, under the settings in force.
type Durability struct {
	// Promise is a phrase by which brokers can be compared, such as "synced to disk".
	Promise string `json:"promise"`
	// Settings lists the settings behind the promise, in the broker's own terms.
	Settings string `json:"settings"`
}

// Kill ends a server as a crash would, and returns a function that starts it again with its data. The topic is
// one that the running scenario uses, so that a fault can pick the node of a cluster that leads that topic.
type Kill func(ctx context.Context, topic string) (restart func(context.Context) error, err error)

// Faults are the faults that only a server's owner can inject. If a field is nil, its scenario is not run.
type Faults struct {
	// KillBroker takes the whole broker down.
	KillBroker Kill
	// KillLeader takes down the node of a cluster that leads the topic, or one of the topic's partitions.
	KillLeader Kill
	// KillDatabase takes the database down.
	KillDatabase Kill
	// SwitchDatabase promotes a standby that has every commit, and leaves the former primary up and read-only.
	// The function that it returns may retire the former primary. The database's URL must list both servers.
	// If the field is nil, its scenario is left out of the results, instead of being listed as not run.
	SwitchDatabase Kill
}
