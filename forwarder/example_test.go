package forwarder_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/servers"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	postgres := must(servers.StartPostgres(ctx)) // A service has its own database.
	defer postgres.Close()
	pool := must(pgxpool.New(ctx, postgres.URL("postgres")))
	defer pool.Close()

	events := must(store.New(pool, store.Config{}))
	check(events.Migrate(ctx))
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Write the order's row on tx first.
		return events.Enqueue(ctx, tx, outbox.Event{
			AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`),
		})
	}))

	// For a real broker, use brokers.Open(url).
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	messages := must(channel.Subscribe(ctx, "order"))
	go func() {
		msg := <-messages
		fmt.Println(msg.Metadata.Get(outbox.HeaderEventType), string(msg.Payload))
		msg.Ack()
		stop()
	}()

	relay := must(forwarder.New(events, transports.Wrap(channel), forwarder.Config{}))
	check(relay.Run(ctx))
	// Output: order.paid {"cents": 1999}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
