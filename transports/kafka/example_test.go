package kafka_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
)

func Example() {
	url := os.Getenv("KAFKA_URL")
	subscriber, err := kafka.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "billing"})
	if err != nil {
		panic(err)
	}
	defer subscriber.Close()
	if err := subscriber.SubscribeInitialize("invoice"); err != nil {
		panic(err)
	}

	// A service hands the publisher to forwarder.New instead.
	publisher, err := kafka.Open(url)
	if err != nil {
		panic(err)
	}
	defer publisher.Close()
	if err := publisher.Publish("invoice", message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))); err != nil {
		panic(err)
	}

	messages, err := subscriber.Subscribe(context.Background(), "invoice")
	if err != nil {
		panic(err)
	}
	msg := <-messages
	fmt.Println(string(msg.Payload))
	msg.Ack()
	// Output: {"cents": 1999}
}
