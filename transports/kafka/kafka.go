// Package kafka publishes to and reads from Apache Kafka, 1.0 or later, in the format of
// watermill-kafka. The record key is the aggregate id, partitioned as the Java
// client does, and every write waits for all in-sync replicas.
//
// For acknowledged events to survive the loss of a broker, give topics a
// replication factor of 3 and min.insync.replicas of 2.
package kafka

import (
	"context"
	"errors"
	"fmt"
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
}

// New returns a publisher. With the default client settings it connects on first use.
func New(config Config) (*Publisher, error) {
	p := &Publisher{client: config.Client, seeds: config.Brokers, marshaler: config.Marshaler}
	if (config.Client == nil) == (len(config.Brokers) == 0) || config.Client != nil && config.Sarama != nil {
		return nil, errors.New("kafka: set either Brokers, with Sarama if need be, or Client")
	}
	settings := config.Sarama
	if config.Client != nil {
		settings = config.Client.Config()
	} else if settings == nil {
		settings = NewSaramaConfig()
	}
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
	addresses := p.seeds
	for _, broker := range p.client.Brokers() {
		addresses = append(addresses[:len(addresses):len(addresses)], broker.Addr())
	}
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

func (p *Publisher) greet(address string) error {
	broker := sarama.NewBroker(address)
	if err := broker.Open(p.client.Config()); err != nil {
		return err
	}
	defer broker.Close()
	if _, err := broker.Connected(); err != nil {
		return err
	}
	// Only a client that has logged in gets an answer to this. It creates nothing.
	request := sarama.NewMetadataRequest(p.client.Config().Version, []string{"__consumer_offsets"})
	request.AllowAutoTopicCreation = false
	_, err := broker.GetMetadata(request)
	return err
}

// Close closes the client unless it is the caller's. It is safe to repeat.
func (p *Publisher) Close() (err error) {
	if p.ownsClient {
		p.closing.Do(func() { err = p.client.Close() })
	}
	return err
}
