package inbox_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	events, pool := demo.Store()
	in := demo.Must(inbox.New(events, pool, inbox.Config{Consumer: "billing"}))

	type Paid struct{ Cents int }
	handle := demo.Must(inbox.ByType(
		inbox.On("order.paid", 1, func(_ context.Context, _ pgx.Tx, event inbox.Event[Paid]) error {
			fmt.Println("booked", event.Payload.Cents) // A service would write on the transaction.
			return nil
		}),
		inbox.On("shop.closed", 1, func(context.Context, pgx.Tx, inbox.Event[struct{}]) error {
			stop()
			return nil
		}),
	))

	url := demo.RedisURL()
	broker := demo.Must(brokers.Open(url))
	defer broker.Close()
	paid, closed := message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`)), message.NewMessage(uuid.NewString(), []byte(`{}`))
	paid.Metadata.Set(outbox.HeaderEventType, "order.paid")
	closed.Metadata.Set(outbox.HeaderEventType, "shop.closed")
	demo.Check(broker.Publish("order", paid, paid, closed)) // One arrives twice.

	subscriber := demo.Must(brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "billing"}))
	defer subscriber.Close()
	demo.Check(in.Consume(ctx, subscriber, "order", handle))
	// Output: booked 1999
}
