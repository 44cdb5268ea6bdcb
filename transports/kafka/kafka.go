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
	// Sarama holds the settings of the client that is made for Brokers. Start from [NewSaramaConfig], which is the
	// default. Of the producer settings only compression, Timeout and MaxMessageBytes (as the size of a record batch)
	// apply. The publisher decides acks, retries and partitioning itself.
	Sarama *sarama.Config
	// Client is the caller's own client, which Close leaves open.
	Client sarama.Client
	// Marshaler lays out a record's value and headers. The default is Watermill's layout. The record key is always the
	// aggregate id, whatever key the marshaler sets.
	Marshaler wmkafka.Marshaler
	// MaxRequestBytes caps the size of a produce request, for a service that closes the connection on larger ones. It
	// must be at least 4096; the default is no cap. A message that exceeds the cap by itself, before compression, is
	// rejected.
	MaxRequestBytes int
	// TokenSource makes the client log in with SASL OAUTHBEARER. It needs Brokers, and cannot be used with Client.
	TokenSource TokenSource
}

// clientSettings returns the settings of c.Client if that is set, and otherwise the settings for a new client.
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
	// A group's members learn of a rebalance from the answer to a heartbeat, so frequent ones make a rebalance short.
	config.Consumer.Group.Heartbeat.Interval = time.Second
	// Connect on first use, and leave retries to the forwarder, which sends the outbox's events again after a failure.
	config.Metadata.Full = false
	config.Metadata.Retry.Max = 0
	return config
}

// Publisher is a [transports.Publisher] for Kafka. It is safe for concurrent use.
type Publisher struct {
	// client supplies the cluster's metadata. Records are sent over conns instead.
	client     sarama.Client
	ownsClient bool
	// seeds are the addresses to bootstrap from. They are unknown for the caller's own client.
	seeds     []string
	marshaler wmkafka.Marshaler
	// capacity is how many bytes of record batches one produce request may hold.
	capacity int
	conns    produceConns
	avoided  avoidedBrokers
	lag      *lagReader
	closing  sync.Once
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
	p.capacity = requestCapacity(cmp.Or(config.MaxRequestBytes, math.MaxInt32), settings.ClientID)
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
	p.lag = newLagReader(p.lagSeeds, *settings)
	return p, nil
}

// Traits implements [transports.Transport].
func (*Publisher) Traits() transports.Traits {
	return transports.Traits{System: "kafka", KeepsOrder: true}
}

// Ping implements [transports.Transport]. It opens a new connection to every known broker, and succeeds as soon as one
// of them accepts the login.
func (p *Publisher) Ping(ctx context.Context) error {
	addresses := p.addresses()
	return outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		answers := make(chan error, len(addresses))
		for _, address := range addresses {
			go func() { answers <- p.checkLogin(address) }()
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

// connect opens a new connection to a broker, apart from the client's own. The caller closes it.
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

// checkLogin returns nil if the broker at an address accepts a new connection and answers a request on it.
func (p *Publisher) checkLogin(address string) error {
	broker, err := p.connect(address)
	if err != nil {
		return err
	}
	defer broker.Close()
	// A broker answers a metadata request only after a login. The topic does not matter, and is not created.
	request := sarama.NewMetadataRequest(p.client.Config().Version, []string{"__consumer_offsets"})
	request.AllowAutoTopicCreation = false
	_, err = broker.GetMetadata(request)
	return err
}

// Close closes the publisher's connections, and the client unless it is the caller's. It is safe to repeat.
func (p *Publisher) Close() (err error) {
	p.closing.Do(func() {
		p.conns.close()
		p.lag.close()
		if p.ownsClient {
			err = p.client.Close()
		}
	})
	return err
}
