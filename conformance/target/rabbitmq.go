package target

import (
	"context"
	"errors"
	"fmt"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/rabbitmq"
)

type rabbitTarget struct{ config wmamqp.Config }

// RabbitMQ is [FromURL] with a choice of queue: "quorum", as there, or "classic".
func RabbitMQ(url, queueType string) (Broker, error) {
	promise, known := map[string]string{amqp.QueueTypeQuorum: synced, amqp.QueueTypeClassic: "not synced; on one node"}[queueType]
	if !known {
		return Broker{}, fmt.Errorf("the queue type %q is unknown; use quorum or classic", queueType)
	}
	config, err := rabbitmq.ParseURL(url)
	config.Queue.GenerateName, config.Queue.Arguments = wmamqp.GenerateQueueNameTopicName, amqp.Table{amqp.QueueTypeArg: queueType}
	r := rabbitTarget{config}
	return Broker{
		Open: func(dial Dial) (transports.Transport, error) {
			return unlessNil[transports.Transport](rabbitmq.New(r.through(dial)))
		},
		OpenSubscriber: func(dial Dial, topic string) (message.Subscriber, error) {
			return unlessNil[message.Subscriber](rabbitmq.NewSubscriber(r.through(dial), consumerOf(topic)))
		},
		CreateTopic: r.create, DeleteTopic: r.delete,
		// RabbitMQ closes the channel unless this header is a list.
		Poison: func(event *outbox.Event) { event.Headers = map[string]string{"CC": "someone"} },
		Durability: func(context.Context, string) (Durability, error) {
			return Durability{Promise: promise, Settings: "durable " + queueType + " queue, persistent messages, publisher confirms"}, nil
		},
	}, err
}

func (r rabbitTarget) through(dial Dial) wmamqp.Config {
	r.config.Connection.AmqpConfig = &amqp.Config{Dial: dial.Dial, TLSClientConfig: r.config.Connection.TLSConfig}
	r.config.Connection.TLSConfig = nil
	return r.config
}

func (r rabbitTarget) create(_ context.Context, topic string) error {
	subscriber, err := rabbitmq.NewSubscriber(r.config, consumerOf(topic))
	if err != nil {
		return err
	}
	return errors.Join(subscriber.SubscribeInitialize(topic), subscriber.Close())
}

func (r rabbitTarget) delete(ctx context.Context, topic string) error {
	conn, err := amqp.DialConfig(r.config.Connection.AmqpURI, amqp.Config{TLSClientConfig: r.config.Connection.TLSConfig.Clone()})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	_, err = channel.QueueDelete(topic, false, false, false)
	return errors.Join(err, channel.ExchangeDelete(topic, false, false))
}
