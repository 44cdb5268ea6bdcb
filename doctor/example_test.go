package doctor_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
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
	paid := outbox.Event{AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`)}
	if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return events.Enqueue(ctx, tx, paid) }); err != nil {
		panic(err)
	}

	// An event is waiting, and no relay is running.
	for _, found := range doctor.Examine(ctx, events, doctor.Options{}) {
		if found.Level == finding.Problem {
			fmt.Println("a problem with", found.Check)
		}
	}
	// Output: a problem with delivery
}
