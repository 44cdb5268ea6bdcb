package rabbitmq

import (
	"errors"
	"fmt"
	"math"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"

	"github.com/outbox/outbox/internal/support/urls"
)

// Open returns a publisher for a URL. It connects on first use.
//
//	amqp://[user:password@]host[:5672][/vhost][?heartbeat=SECONDS&auth_mechanism=plain|amqplain|external]
//	amqps://...[?cacertfile=F&certfile=F&keyfile=F&server_name_indication=NAME]
//
// With exchange=NAME, every topic goes to that exchange, which must exist. These parameters then apply:
//
//   - routing_key is a template with {topic}, {event_type} and {aggregate_id}. The default is {topic}.
//   - unroutable says what becomes of an event that no binding matches: dead, the default, or skip.
//   - bind has a subscriber's patterns, with commas between them. By default it binds every key that routing_key can give.
func Open(url string) (*Publisher, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return New(config)
}

// ParseURL returns the settings that [Open] would use, to adjust and pass to [New].
func ParseURL(raw string) (wmamqp.Config, error) {
	u, err := parseAddress(raw)
	if err != nil {
		return wmamqp.Config{}, err
	}
	_, heartbeatErr := u.Number("heartbeat", math.MaxUint16) // The AMQP client reads the value from the URL itself.
	known := append([]string{"heartbeat", "auth_mechanism"}, routingParameters...)
	if err := errors.Join(u.Allow(known...), heartbeatErr); err != nil {
		return wmamqp.Config{}, err
	}
	if _, err := parseRouting(u); err != nil { // It stays in the configuration's URL, where New finds it.
		return wmamqp.Config{}, err
	}
	config := wmamqp.NewDurablePubSubConfig(u.String(), nil)
	config.Connection.TLSConfig, err = u.TLS("amqps")
	return config, err
}

// parseAddress parses an AMQP URL with a single host. Every URL passes through it before it reaches the AMQP client,
// whose own parser quotes the password in its errors.
func parseAddress(raw string) (*urls.URL, error) {
	u, err := urls.Parse(raw, "amqp", "amqps")
	if err == nil && len(u.Hosts) > 1 {
		return nil, errors.New("the URL has several hosts; give one, such as the cluster's load balancer")
	}
	return u, err
}
