package redisstreams

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
)

// Open returns a publisher for a URL. It connects on first use.
//
//	redis://[[user]:password@]host[:6379][,host...][/database]
//	redis+sentinel://[[user]:password@]host[:26379][,host...]/name[/database][?sentinel_username=U&sentinel_password=P]
//
// The hosts of the first form are one server, a primary and its replicas in any order, or any
// nodes of a Cluster. The parameters max_len, trim=acknowledged, wait_replicas and wait_disk set the fields of [Config].
//
// With rediss in place of redis, connections use TLS, and the URL takes the parameters cacertfile, certfile, keyfile
// and server_name_indication. In either form, valkey and valkeys mean the same as redis and rediss.
func Open(url string) (*Publisher, error) { return Dialer(nil).Open(url) }

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	return Dialer(nil).OpenSubscriber(url, subscriber)
}

// Dialer is the caller's own way to open TCP connections, such as through a tunnel. TLS runs over those connections if
// the URL asks for it. A nil Dialer connects directly.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Open is the package's [Open], with every connection made by the dialer.
func (dial Dialer) Open(url string) (*Publisher, error) {
	parsed, err := redisconn.ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return newPublisher(redisconn.Open(parsed, dial), configOf(parsed)), nil
}

// OpenSubscriber is the package's [OpenSubscriber], with every connection made by the dialer.
func (dial Dialer) OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	parsed, err := redisconn.ParseURL(url)
	if err == nil {
		err = checkSubscriber(subscriber)
	}
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return newSubscriber(redisconn.Open(parsed, dial), configOf(parsed), subscriber), nil
}

// ParseURL returns the options for a go-redis client of one server, and the Config that the URL's parameters set, to
// adjust and pass to [New]. It refuses a URL with several hosts or with Sentinels, which such options cannot describe.
func ParseURL(raw string) (*redis.Options, Config, error) {
	parsed, err := redisconn.ParseURL(raw)
	if err != nil {
		return nil, Config{}, err
	}
	if len(parsed.Addresses) > 1 || parsed.MasterName != "" {
		return nil, Config{}, errors.New("the URL has several hosts or Sentinels; pass it to redisstreams.Open")
	}
	return &parsed.Options, configOf(parsed), nil
}

func configOf(url redisconn.URL) Config {
	return Config{
		MaxLen: url.MaxLen, TrimAcknowledged: url.TrimAcknowledged, WaitReplicas: url.WaitReplicas, WaitDisk: url.WaitDisk,
	}
}
