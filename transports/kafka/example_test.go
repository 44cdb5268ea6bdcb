package kafka_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
)

func Example() {
	url := demo.KafkaURL()
	subscriber := demo.Must(kafka.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "billing"}))
	defer subscriber.Close()
	demo.Check(subscriber.SubscribeInitialize("invoice"))

	// A service hands the publisher to forwarder.New instead.
	publisher := demo.Must(kafka.Open(url))
	defer publisher.Close()
	demo.Check(publisher.Publish("invoice", message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))))

	msg := <-demo.Must(subscriber.Subscribe(context.Background(), "invoice"))
	fmt.Println(string(msg.Payload))
	msg.Ack()
	// Output: {"cents": 1999}
}
