package telemetry_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/telemetry"
)

func ExampleObserveBacklog() {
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
	if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return events.Enqueue(ctx, tx, paid, paid) }); err != nil {
		panic(err)
	}

	reader := metric.NewManualReader() // A service has an exporter instead.
	gauges, err := telemetry.ObserveBacklog(events, metric.NewMeterProvider(metric.WithReader(reader)))
	if err != nil {
		panic(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		panic(err)
	}
	pending := collected.ScopeMetrics[0].Metrics[0]
	fmt.Println(pending.Name, pending.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
	if err := gauges.Unregister(); err != nil {
		panic(err)
	}
	// Output: outbox.pending 2
}
