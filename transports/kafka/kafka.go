// Package kafka publishes to and reads from Apache Kafka, 1.0 or later, in the format of
// watermill-kafka. The record key is the aggregate id, partitioned as the Java
// client does, and every write waits for all in-sync replicas.
//
// For acknowledged events to survive the loss of a broker, give topics a
// replication factor of 3 and min.insync.replicas of 2.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Config holds a publisher's or subscriber's settings. Set either Brokers or Client.
type Config struct {
	// Brokers are the addresses to bootstrap from.
	Brokers []string
	// Sarama goes with Brokers; start from [NewSaramaConfig], which is the default.
	// Of its producer settings only compression, Timeout and MaxMessageBytes (as the
	// size of a record batch) apply: acks, retries and partitioning are the outbox's.
	Sarama *sarama.Config
	// Client is the caller's own client, which Close leaves open.
	Client sarama.Client
	// Marshaler lays out a record. The default is Watermill's. The record key is
	// the aggregate id, whatever it sets.
	Marshaler wmkafka.Marshaler
	// MaxRequestBytes caps a produce request, for a service that hangs up on larger ones. It is
	// at least 4096; the default is no cap. A message that is over it alone, before compression,
	// is rejected.
	MaxRequestBytes int
	// TokenSource makes the client log in with SASL OAUTHBEARER. It goes with Brokers.
	TokenSource TokenSource
}

// clientSettings returns the caller's client's settings, or else those for a new client.
func (c Config) clientSettings() (*sarama.Config, error) {
	if c.Client != nil {
		if c.TokenSource != nil {
			return nil, errors.New("kafka: a Client logs in by its own settings; set Brokers to use a TokenSource")
		}
		return c.Client.Config(), nil
	}
	settings := *cmp.Or(c.Sarama, NewSaramaConfig())
	if c.TokenSource != nil {
		if err := useTokens(&settings, c.TokenSource); err != nil {
			return nil, fmt.Errorf("kafka: %w", err)
		}
	}
	return &settings, nil
}

// NewSaramaConfig returns the client settings that are used by default.
func NewSaramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = "outbox"
	config.Net.DialTimeout = 5 * time.Second
	config.Net.ReadTimeout = 15 * time.Second
	config.Net.WriteTimeout = 15 * time.Second
	config.Producer.Timeout = 8 * time.Second
	config.Producer.MaxMessageBytes = 1_000_000
	config.Consumer.Group.Heartbeat.Interval = time.Second // Members hear of a rebalance by it.
	// Connect on first use, and leave retries to the forwarder.
	config.Metadata.Full = false
	config.Metadata.Retry.Max = 0
	return config
}

// Publisher is a [transports.Publisher] for Kafka.
type Publisher struct {
	client     sarama.Client
	seeds      []string
	marshaler  wmkafka.Marshaler
	ownsClient bool
	closing    sync.Once
	avoided    avoidedBrokers
	links      links
	// room is how many bytes of record batches a request may hold.
	room int
}

// New returns a publisher. With the default client settings it connects on first use.
func New(config Config) (*Publisher, error) {
	p := &Publisher{client: config.Client, seeds: config.Brokers, marshaler: config.Marshaler}
	if (config.Client == nil) == (len(config.Brokers) == 0) || config.Client != nil && config.Sarama != nil {
		return nil, errors.New("kafka: set either Brokers, with Sarama if need be, or Client")
	}
	settings, err := config.clientSettings()
	if err != nil {
		return nil, err
	}
	if config.MaxRequestBytes != 0 && config.MaxRequestBytes < minRequestBytes {
		return nil, fmt.Errorf("kafka: max_request_bytes is %d; set at least %d, or 0 for no cap",
			config.MaxRequestBytes, minRequestBytes)
	}
	p.room = requestRoom(cmp.Or(config.MaxRequestBytes, math.MaxInt32), settings.ClientID)
	if !settings.Version.IsAtLeast(sarama.V1_0_0_0) {
		return nil, fmt.Errorf("kafka: the client's Version is %s; set it to 1.0.0 or later", settings.Version)
	}
	if p.client == nil {
		client, err := sarama.NewClient(config.Brokers, settings)
		if err != nil {
			return nil, fmt.Errorf("kafka: %w", err)
		}
		p.client, p.ownsClient = client, true
	}
	return p, nil
}

// Traits implements [transports.Transport].
func (*Publisher) Traits() transports.Traits {
	return transports.Traits{System: "kafka", KeepsOrder: true}
}

// Ping implements [transports.Transport]. It succeeds if any broker lets it log in.
func (p *Publisher) Ping(ctx context.Context) error {
	addresses := p.addresses()
	return outcomes.Of(ctx, transports.ErrUnavailable, func() error {
		answers := make(chan error, len(addresses))
		for _, address := range addresses {
			go func() { answers <- p.greet(address) }()
		}
		err := sarama.ErrOutOfBrokers
		for range addresses {
			if err = <-answers; err == nil {
				return nil
			}
		}
		return classify(err)
	})
}

// addresses lists the brokers to bootstrap from, and those that the client has heard of.
func (p *Publisher) addresses() []string {
	addresses := slices.Clone(p.seeds)
	for _, broker := range p.client.Brokers() {
		addresses = append(addresses, broker.Addr())
	}
	return addresses
}

// connect returns a new connection, which the caller closes.
func (p *Publisher) connect(address string) (*sarama.Broker, error) {
	broker := sarama.NewBroker(address)
	if err := broker.Open(p.client.Config()); err != nil {
		return nil, err
	}
	if _, err := broker.Connected(); err != nil {
		return nil, err
	}
	return broker, nil
}

func (p *Publisher) greet(address string) error {
	broker, err := p.connect(address)
	if err != nil {
		return err
	}
	defer broker.Close()
	// Only a client that has logged in gets an answer to this. It creates nothing.
	request := sarama.NewMetadataRequest(p.client.Config().Version, []string{"__consumer_offsets"})
	request.AllowAutoTopicCreation = false
	_, err = broker.GetMetadata(request)
	return err
}

// Close closes the publisher's connections, and the client unless it is the caller's. It is safe to repeat.
func (p *Publisher) Close() (err error) {
	p.closing.Do(func() {
		p.links.close()
		if p.ownsClient {
			err = p.client.Close()
		}
	})
	return err
}
