package cloudevents_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/cloudevents"
)

func ExampleWrap() {
	ctx := context.Background()
	channel := gochannel.NewGoChannel(gochannel.Config{}, nil) // For a real broker, use brokers.Open(url).
	arrived, err := channel.Subscribe(ctx, "order")
	if err != nil {
		panic(err)
	}
	transport, err := cloudevents.Wrap(transports.Wrap(channel), "/shop/orders")
	if err != nil {
		panic(err)
	}

	// A service hands the transport to forwarder.New instead.
	msg := message.NewMessage("a", []byte("{}"))
	msg.Metadata.Set(outbox.HeaderEventType, "order.paid")
	if err := transport.PublishBatch(ctx, []transports.Message{{Topic: "order", Message: msg}})[0]; err != nil {
		panic(err)
	}

	headers := (<-arrived).Metadata
	fmt.Println(headers["ce_source"], headers["ce_type"])
	// Output: /shop/orders order.paid
}
