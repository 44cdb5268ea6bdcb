package inbox_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/store"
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
	in, err := inbox.New(events, pool, inbox.Config{Consumer: "billing"})
	if err != nil {
		panic(err)
	}

	type Paid struct{ Cents int }
	handle, err := inbox.ByType(
		inbox.On("order.paid", 1, func(_ context.Context, _ pgx.Tx, event inbox.Event[Paid]) error {
			fmt.Println("booked", event.Payload.Cents) // A service would write on the transaction.
			stop()
			return nil
		}),
	)
	if err != nil {
		panic(err)
	}

	// For a real broker, use brokers.OpenSubscriber(url, config).
	channel := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	paid := message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))
	paid.Metadata.Set(outbox.HeaderEventType, "order.paid")
	if err := channel.Publish("order", paid); err != nil {
		panic(err)
	}

	if err := in.Consume(ctx, channel, "order", handle); err != nil {
		panic(err)
	}
	// Output: booked 1999
}
