package wal_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	pool := demo.LogicalPool()
	events := demo.Must(store.New(pool, store.Config{}))
	demo.Check(events.Migrate(ctx))

	fromWAL := demo.Must(wal.New(events, wal.Config{}))
	demo.Check(fromWAL.Check(ctx))

	// For a real broker, use brokers.Open(url).
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	messages := demo.Must(channel.Subscribe(ctx, "order"))
	go func() {
		demo.Check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return events.Enqueue(ctx, tx, demo.OrderPaid()) }))
		msg := <-messages
		fmt.Println(string(msg.Payload))
		msg.Ack()
		stop()
	}()

	relay := demo.Must(forwarder.New(fromWAL, transports.Wrap(channel), forwarder.Config{}))
	demo.Check(relay.Run(ctx))
	// Output: {"cents": 1999}
}
