package forwarder_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/transports"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	events, _ := demo.Store(demo.OrderPaid())

	// For a real broker, use brokers.Open(url).
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	messages := demo.Must(channel.Subscribe(ctx, "order"))
	go func() {
		msg := <-messages
		fmt.Println(msg.Metadata.Get(outbox.HeaderEventType), string(msg.Payload))
		msg.Ack()
		stop()
	}()

	relay := demo.Must(forwarder.New(events, transports.Wrap(channel), forwarder.Config{}))
	demo.Check(relay.Run(ctx))
	// Output: order.paid {"cents": 1999}
}
