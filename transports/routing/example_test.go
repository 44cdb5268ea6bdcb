package routing_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

func Example() {
	ctx := context.Background()
	// For real brokers, use brokers.Open(url).
	old, next := gochannel.NewGoChannel(gochannel.Config{}, nil), gochannel.NewGoChannel(gochannel.Config{}, nil)
	router, err := routing.New(routing.Config{
		Brokers: map[string]transports.Transport{"old": transports.Wrap(old), "next": transports.Wrap(next)},
		Routes: []routing.Route{
			{Topic: "order", To: []string{"next"}, Rename: "shop.{topic}"},
			{Topic: "*", To: []string{"old"}},
		},
	})
	if err != nil {
		panic(err)
	}
	arrived, err := next.Subscribe(ctx, "shop.order")
	if err != nil {
		panic(err)
	}

	// A service hands the router to forwarder.New instead.
	paid := transports.Message{Topic: "order", Message: message.NewMessage("a", []byte("paid"))}
	if err := router.PublishBatch(ctx, []transports.Message{paid})[0]; err != nil {
		panic(err)
	}
	fmt.Println(string((<-arrived).Payload))
	// Output: paid
}
