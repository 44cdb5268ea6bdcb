package rig

import (
	"context"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// CountReadFromWAL counts the events that the relays in this process have taken from PostgreSQL's
// write-ahead log, and not from the outbox table. It gets the number from the relays' metrics.
func (r *Rig) CountReadFromWAL(ctx context.Context) (events int64) {
	var collected metricdata.ResourceMetrics
	_ = r.metrics.Collect(ctx, &collected) // A failed collection is empty, which gives 0.
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			if metric.Name != "outbox.read" {
				continue
			}
			sum, _ := metric.Data.(metricdata.Sum[int64])
			for _, point := range sum.DataPoints {
				if source, _ := point.Attributes.Value("outbox.source"); source.AsString() == "wal" {
					events += point.Value
				}
			}
		}
	}
	return events
}
