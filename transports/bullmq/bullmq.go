// Package bullmq adds events as jobs to the queues of BullMQ 5 and 6, for its Node.js workers. A topic is a queue. A job's
// name is the event's type, its id the event's id, and its data the payload. The headers are in job.opts.headers.
//
// Each key's jobs are added in order. The order in which they run is up to the workers' settings.
//
// A job is as durable as Redis's settings make it: use "appendonly yes", "appendfsync always" and
// "maxmemory-policy noeviction".
package bullmq

import (
	"context"
	"fmt"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/bullqueue"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
)

// Publisher is a [transports.Publisher] for BullMQ. It is safe for concurrent use.
type Publisher struct {
	url        bullqueue.URL
	deployment *redisconn.Deployment
}

// Open returns a publisher for a URL. It connects on first use.
//
//	bullmq://[[user]:password@]host[:6379][/database][?attempts=5&remove_on_complete=1000]
//
// The hosts, TLS (bullmqs://), Sentinels (bullmq+sentinel://), wait_replicas and wait_disk are as in a Redis URL. The other
// parameters are BullMQ's options: prefix, attempts, backoff (fixed:500ms or exponential:1s), priority, and
// remove_on_complete and remove_on_fail (true, or how many jobs to keep).
func Open(url string) (*Publisher, error) { return Dialer(nil).Open(url) }

// Dialer is the caller's own way to open TCP connections, such as through a tunnel. A nil Dialer connects directly.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Open is the package's [Open], with every connection made by the dialer.
func (dial Dialer) Open(url string) (*Publisher, error) {
	parsed, err := bullqueue.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("bullmq: %w", err)
	}
	return &Publisher{url: parsed, deployment: redisconn.Open(parsed.Redis, dial)}, nil
}

// Traits implements [transports.Transport].
func (*Publisher) Traits() transports.Traits {
	return transports.Traits{System: "bullmq", KeepsOrder: true}
}

// Publish implements Watermill's publisher, and waits for every acknowledgement.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Close closes the connections. It is safe to repeat.
func (p *Publisher) Close() error { return p.deployment.Close() }
