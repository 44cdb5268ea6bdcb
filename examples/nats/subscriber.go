package natsexample

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go/jetstream"
)

const consumerName = "example"

// CreateTopic creates a topic's stream and its durable consumer. The consumer has only one unacknowledged message at a
// time, so a message that is delivered again cannot be overtaken by a later one.
func (c *Client) CreateTopic(ctx context.Context, topic string) error {
	stream, err := c.streams.CreateStream(ctx, jetstream.StreamConfig{
		Name:     topic,
		Subjects: []string{topic},
		Storage:  jetstream.FileStorage,
	})
	if err != nil {
		return err
	}
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable:       consumerName,
		MaxAckPending: 1,
		AckWait:       5 * time.Second,
	})
	return err
}

// Subscribe implements Watermill's subscriber, for a topic that [Client.CreateTopic] has made. The channel is closed
// when ctx ends, or when reading or acknowledging a message fails.
func (c *Client) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	consumer, err := c.streams.Consumer(ctx, topic, consumerName)
	if err != nil {
		return nil, err
	}
	incoming, err := consumer.Messages(jetstream.PullMaxMessages(1), jetstream.PullExpiry(2*time.Second))
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		defer incoming.Stop()
		for {
			received, err := incoming.Next(jetstream.NextContext(ctx))
			if err != nil || deliver(ctx, received, out) != nil {
				return
			}
		}
	}()
	return out, nil
}

// deliver sends one message to out, waits for the handler's ack or nack, and passes that on to JetStream.
func deliver(ctx context.Context, received jetstream.Msg, out chan<- *message.Message) error {
	msg := message.NewMessage(received.Headers().Get(uuidHeader), received.Data())
	for name := range received.Headers() {
		if name != uuidHeader {
			msg.Metadata.Set(name, received.Headers().Get(name))
		}
	}
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-msg.Acked():
		return received.Ack()
	case <-msg.Nacked():
		return received.Nak()
	case <-ctx.Done():
		return ctx.Err()
	}
}
