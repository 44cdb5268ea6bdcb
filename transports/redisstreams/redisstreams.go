// Package redisstreams publishes to and reads from Redis Streams, 6.2 or later, in the format of
// watermill-redisstream. Each topic is a stream.
//
// An acknowledged entry is as durable as the server's settings make it: use
// "appendonly yes", "appendfsync always" and "maxmemory-policy noeviction".
package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Config holds a publisher's settings. The zero value is ready to use.
type Config struct {
	// Marshaler lays out an entry. The default is Watermill's. Either way, the
	// event type and aggregate id are added as plain fields.
	Marshaler redisstream.Marshaller
	// MaxLen trims each stream to about this many entries, read or not. By default
	// nothing is trimmed.
	MaxLen int
}

// Publisher is a [transports.Publisher] for Redis Streams.
type Publisher struct {
	client     redis.UniversalClient
	config     Config
	ownsClient bool
	// mayTransact is true while MULTI is known to be allowed. If it is not, the
	// commands behind it run all the same, and every retry would store them again.
	mayTransact atomic.Bool
}

// New returns a publisher on the caller's client, which may be a cluster or
// Sentinel client. Close leaves it open.
//
// Set MaxRetries to -1 on the client to avoid needless duplicates, and
// ContextTimeoutEnabled so that an abandoned call frees its connection.
func New(client redis.UniversalClient, config Config) (*Publisher, error) {
	if client == nil {
		return nil, errors.New("redis: the client is nil")
	}
	if config.MaxLen < 0 {
		return nil, fmt.Errorf("redis: MaxLen is %d; use 0 to trim nothing", config.MaxLen)
	}
	return &Publisher{client: client, config: config}, nil
}

// Traits implements [transports.Transport].
func (*Publisher) Traits() transports.Traits {
	return transports.Traits{System: "redis", KeepsOrder: true}
}

// Publish implements Watermill's publisher, and waits for every acknowledgement.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Ping implements [transports.Transport], with a write that changes nothing. Unlike
// PING, that fails on a server that is full, read-only or unable to persist.
func (p *Publisher) Ping(ctx context.Context) error {
	return outcomes.Of(ctx, transports.ErrUnavailable, func() error {
		tx := p.client.TxPipeline()
		write := tx.XAdd(ctx, &redis.XAddArgs{Stream: "outbox:ping:never-created", NoMkStream: true, Values: []string{"ping", ""}})
		_, err := tx.Exec(ctx)
		// A user who is confined to their own keys has still reached a working server.
		if err = cmp.Or(write.Err(), err); err == nil || errors.Is(err, redis.Nil) || isKeyForbidden(err) {
			p.mayTransact.Store(true)
			return nil
		}
		return unavailable(err)
	})
}

// Close closes the client if [Open] made it. It is safe to repeat.
func (p *Publisher) Close() error { return closeIf(p.ownsClient, p.client) }

func closeIf(owned bool, client redis.UniversalClient) error {
	if !owned {
		return nil
	}
	if err := client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}
