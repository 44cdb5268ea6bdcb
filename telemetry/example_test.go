package telemetry_test

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/telemetry"
)

func ExampleObserveBacklog() {
	events, _ := demo.Store(demo.OrderPaid(), demo.OrderPaid())
	reader := metric.NewManualReader() // A service has an exporter instead.
	demo.Must(telemetry.ObserveBacklog(events, metric.NewMeterProvider(metric.WithReader(reader))))

	var collected metricdata.ResourceMetrics
	demo.Check(reader.Collect(context.Background(), &collected))
	pending := collected.ScopeMetrics[0].Metrics[0]
	fmt.Println(pending.Name, pending.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
	// Output: outbox.pending 2
}
