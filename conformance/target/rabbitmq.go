package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/rabbitmq"
)

type rabbitTarget struct{ config wmamqp.Config }

// RabbitMQ is [FromURL] with a choice of queue type: "quorum", which FromURL uses, or "classic".
func RabbitMQ(url, queueType string) (Broker, error) {
	promises := map[string]string{amqp.QueueTypeQuorum: synced, amqp.QueueTypeClassic: "not synced; on one node"}
	promise, known := promises[queueType]
	if !known {
		return Broker{}, fmt.Errorf("the queue type %q is unknown; use quorum or classic", queueType)
	}
	config, err := rabbitmq.ParseURL(url)
	if err == nil {
		err = checkTopicsAreApart(config.Connection.AmqpURI)
	}
	config.Queue.GenerateName = wmamqp.GenerateQueueNameTopicName
	config.Queue.Arguments = amqp.Table{amqp.QueueTypeArg: queueType}
	r := rabbitTarget{config}
	return Broker{
		Open: func(dial Dial) (transports.Transport, error) {
			return asInterface[transports.Transport](rabbitmq.New(r.configWith(dial)))
		},
		OpenSubscriber: withoutConcurrency(r.openSubscriber), OpenConcurrentSubscriber: r.openSubscriber,
		CreateTopic: r.create, DeleteTopic: r.delete,
		// RabbitMQ requires the CC header to be a list. It refuses a message that has text there, by closing the channel.
		Poison: func(event *outbox.Event) { event.Headers = map[string]string{"CC": "someone"} },
		Durability: func(context.Context, string) (Durability, error) {
			settings := "durable " + queueType + " queue, persistent messages, publisher confirms"
			return Durability{Promise: promise, Settings: settings}, nil
		},
	}, err
}

// checkTopicsAreApart refuses routing under which the trial's queues could get other events than their topic's.
func checkTopicsAreApart(url string) error {
	parsed, err := urls.Parse(url, "amqp", "amqps")
	if err != nil {
		return err
	}
	key := cmp.Or(parsed.Params.Get("routing_key"), "{topic}")
	if parsed.Params.Has("bind") || !slices.Contains(strings.Split(key, "."), "{topic}") {
		return errors.New("a trial tells its topics apart by their routing keys; " +
			"leave bind out, and make {topic} a word of routing_key, as in {topic}.{event_type}")
	}
	return nil
}

func (r rabbitTarget) openSubscriber(dial Dial, topic string, concurrency int) (message.Subscriber, error) {
	return asInterface[message.Subscriber](rabbitmq.NewSubscriber(r.configWith(dial), consumerOf(topic, concurrency)))
}

// configWith returns a copy of the settings that connects through dial.
func (r rabbitTarget) configWith(dial Dial) wmamqp.Config {
	r.config.Connection.AmqpConfig = &amqp.Config{Dial: dial.Dial, TLSClientConfig: r.config.Connection.TLSConfig}
	r.config.Connection.TLSConfig = nil
	return r.config
}

func (r rabbitTarget) create(_ context.Context, topic string) error {
	subscriber, err := rabbitmq.NewSubscriber(r.config, consumerOf(topic, 0))
	if err != nil {
		return err
	}
	return errors.Join(subscriber.SubscribeInitialize(topic), subscriber.Close())
}

func (r rabbitTarget) delete(ctx context.Context, topic string) error {
	settings := amqp.Config{TLSClientConfig: r.config.Connection.TLSConfig.Clone()}
	conn, err := amqp.DialConfig(r.config.Connection.AmqpURI, settings)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The calls below take no context, so closing the connection is the way to interrupt them.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	_, err = channel.QueueDelete(topic, false, false, false)
	return errors.Join(err, channel.ExchangeDelete(topic, false, false))
}
