package sqs_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/sqs"
)

func Example() {
	url := os.Getenv("SQS_URL") // For instance, sqs://eu-west-1.
	subscriber, err := sqs.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "billing", Concurrency: 16})
	if err != nil {
		panic(err)
	}
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(context.Background(), "invoice") // This creates the queue invoice.fifo.
	if err != nil {
		panic(err)
	}

	// A service hands the publisher to forwarder.New instead.
	publisher, err := sqs.Open(url)
	if err != nil {
		panic(err)
	}
	defer publisher.Close()
	if err := publisher.Publish("invoice", message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))); err != nil {
		panic(err)
	}

	msg := <-messages
	fmt.Println(string(msg.Payload))
	msg.Ack()
	// Output: {"cents": 1999}
}
