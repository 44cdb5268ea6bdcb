package store_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/store"
)

func Example() {
	ctx, pool := context.Background(), demo.Pool()
	events := demo.Must(store.New(pool, store.Config{}))
	demo.Check(events.Migrate(ctx))

	demo.Check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Write the order's row on tx first.
		return events.Enqueue(ctx, tx, outbox.Event{
			AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`),
		})
	}))

	for _, event := range demo.Must(events.Events(ctx, store.Query{Filter: store.Filter{AggregateID: "42"}})) {
		fmt.Println(event.Topic, event.Type, event.Status)
	}
	// Output: order order.paid pending
}
