package store_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/store"
)

func Example() {
	ctx := context.Background()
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

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Write the order's row on tx first.
		return events.Enqueue(ctx, tx, outbox.Event{
			AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`),
		})
	})
	if err != nil {
		panic(err)
	}

	stored, err := events.Events(ctx, store.Query{Filter: store.Filter{AggregateID: "42"}})
	if err != nil {
		panic(err)
	}
	for _, event := range stored {
		fmt.Println(event.Topic, event.Type, event.Status)
	}
	// Output: order order.paid pending
}
