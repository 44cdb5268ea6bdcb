package forwarder_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	events, err := store.New(pool, store.Config{})
	if err != nil {
		panic(err)
	}
	if err := events.Migrate(ctx); err != nil {
		panic(err)
	}
	paid := outbox.Event{AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`)}
	if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return events.Enqueue(ctx, tx, paid) }); err != nil {
		panic(err)
	}

	// For a real broker, use brokers.Open(url).
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	messages, err := channel.Subscribe(ctx, "order")
	if err != nil {
		panic(err)
	}
	go func() {
		msg := <-messages
		fmt.Println(msg.Metadata.Get(outbox.HeaderEventType), string(msg.Payload))
		msg.Ack()
		stop()
	}()

	relay, err := forwarder.New(events, transports.Wrap(channel), forwarder.Config{})
	if err != nil {
		panic(err)
	}
	if err := relay.Run(ctx); err != nil {
		panic(err)
	}
	// Output: order.paid {"cents": 1999}
}
