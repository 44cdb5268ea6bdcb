// Package redisstreams publishes to and reads from the streams of Redis, 6.2 or later, and Valkey,
// in the format of watermill-redisstream. Each topic is a stream. It works on one server, on a
// Cluster and with Sentinels, and follows a primary that moves.
//
// An acknowledged entry is as durable as the server's settings make it: use "appendonly yes",
// "appendfsync always" and "maxmemory-policy noeviction". Where a replica can take over, also
// set [Config.WaitReplicas].
package redisstreams

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
)

// Config holds a publisher's settings. The zero value is ready to use.
type Config struct {
	// Marshaler lays out an entry. The default is Watermill's layout. With any marshaler, the event type and the
	// aggregate id are added as plain fields.
	Marshaler redisstream.Marshaller
	// MaxLen trims each stream to about this many entries, even if a consumer has not read them yet. By default nothing
	// is trimmed.
	MaxLen int
	// TrimAcknowledged removes, about each second, the entries that every consumer group of a stream has acknowledged. It
	// covers the streams that this publisher has sent to, and leaves one without a group alone. A group that is made later
	// gets only what is left. It runs until Close, and logs failures to [log/slog.Default].
	TrimAcknowledged bool
	// WaitReplicas acknowledges a batch only once this many replicas of its primary have it, with the command WAIT.
	// While fewer replicas answer, events stay in the outbox. By default nothing waits, and a failover can lose
	// acknowledged events.
	WaitReplicas int
	// WaitDisk acknowledges a batch only once the primary, and WaitReplicas replicas, have synced it to disk, with the
	// command WAITAOF. That needs version 7.2 and "appendonly yes". Under "appendfsync everysec" a batch then takes up
	// to a second.
	WaitDisk bool
}

// waits reports whether each batch ends in a WAIT or a WAITAOF.
func (c Config) waits() bool { return c.WaitReplicas > 0 || c.WaitDisk }

func (c Config) durability() redisconn.Durability {
	return redisconn.Durability{WaitReplicas: c.WaitReplicas, WaitDisk: c.WaitDisk}
}

// Publisher is a [transports.Publisher] for Redis Streams. It is safe for concurrent use.
type Publisher struct {
	deployment *redisconn.Deployment
	config     Config
	health     *healthByAddress
	trimmer    *trimmer
}

func newPublisher(deployment *redisconn.Deployment, config Config) *Publisher {
	p := &Publisher{deployment: deployment, config: config, health: new(healthByAddress)}
	if config.TrimAcknowledged {
		p.trimmer = startTrimmer(deployment)
	}
	return p
}

// New returns a publisher on the caller's client, which may be a Cluster or Sentinel client. Close leaves the client
// open.
//
// Set the client's MaxRetries to -1, or it sends a batch again after a lost reply, which makes needless duplicates.
// Give a Cluster or Sentinel client a ReadTimeout of about 3 s, so that a hung node does not hide a failover from it.
// That timeout does not cut a batch short: a batch runs until its context's deadline.
func New(client redis.UniversalClient, config Config) (*Publisher, error) {
	switch {
	case client == nil:
		return nil, errors.New("redis: the client is nil")
	case config.MaxLen < 0:
		return nil, fmt.Errorf("redis: MaxLen is %d; use 0 to trim nothing", config.MaxLen)
	case config.WaitReplicas < 0:
		return nil, fmt.Errorf("redis: WaitReplicas is %d; use 0 to wait for none", config.WaitReplicas)
	case config.waits() && isOpaque(client):
		return nil, fmt.Errorf("redis: WaitReplicas and WaitDisk need a *redis.Client or a *redis.ClusterClient, not a %T",
			client)
	}
	return newPublisher(redisconn.FromClient(client), config), nil
}

// Traits implements [transports.Transport].
func (*Publisher) Traits() transports.Traits {
	return transports.Traits{System: "redis", KeepsOrder: true}
}

// Publish implements Watermill's publisher, and waits for every acknowledgement.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Close ends any trimming, and closes the client if [Open] made it. It is safe to repeat.
func (p *Publisher) Close() error {
	if p.trimmer != nil {
		return p.trimmer.close()
	}
	return p.deployment.Close()
}
