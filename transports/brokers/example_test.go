package brokers_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func ExampleOpen() {
	broker, err := brokers.Open("kafka://one.example:9092,two.example:9092")
	if err != nil {
		panic(err)
	}
	defer broker.Close()
	fmt.Println(broker.Traits().System)
	// Output: kafka
}

// An inbox reads from the subscriber, so that a message which arrives twice takes effect once.
func ExampleOpenSubscriber() {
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
	in, err := inbox.New(events, pool, inbox.Config{Consumer: "billing"})
	if err != nil {
		panic(err)
	}

	url := os.Getenv("REDIS_URL")
	broker, err := brokers.Open(url)
	if err != nil {
		panic(err)
	}
	defer broker.Close()
	paid := message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))
	paid.Metadata.Set(outbox.HeaderEventType, "order.paid")
	closed := message.NewMessage(uuid.NewString(), []byte(`{}`))
	closed.Metadata.Set(outbox.HeaderEventType, "shop.closed")
	if err := broker.Publish("order", paid, paid, closed); err != nil {
		panic(err)
	}

	subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "billing"})
	if err != nil {
		panic(err)
	}
	defer subscriber.Close()
	err = in.Consume(ctx, subscriber, "order", func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
		if msg.Metadata.Get(outbox.HeaderEventType) == "shop.closed" {
			stop()
			return nil
		}
		fmt.Println("booked", string(msg.Payload)) // A service would write on the transaction.
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output: booked {"cents": 1999}
}
