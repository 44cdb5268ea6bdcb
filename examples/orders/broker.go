package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

// broker holds the publisher and the subscriber of the example's message broker.
type broker struct {
	transports.Publisher
	name       string
	subscriber message.Subscriber
}

func openBroker(ctx context.Context, url string) (*broker, error) {
	if url == "" {
		channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
		return &broker{Publisher: transports.Wrap(channel), name: "an in-process broker", subscriber: channel}, nil
	}
	publisher, err := brokers.Open(url)
	if err != nil {
		return nil, fmt.Errorf("OUTBOX_BROKER_URL: %w", err)
	}
	b := &broker{Publisher: publisher, name: publisher.Traits().System}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err = publisher.Ping(ctx); err == nil {
		b.subscriber, err = brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "orders-example"})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("OUTBOX_BROKER_URL: %w", err), publisher.Close())
	}
	return b, nil
}

// subscribe returns the messages of a topic. On a broker that needs a topic or queue to exist, it creates that first.
func (b *broker) subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if creator, ok := b.subscriber.(message.SubscribeInitializer); ok {
		if err := creator.SubscribeInitialize(topic); err != nil {
			return nil, err
		}
	}
	return b.subscriber.Subscribe(ctx, topic)
}

func (b *broker) Close() error { return errors.Join(b.subscriber.Close(), b.Publisher.Close()) }
