package rig

import (
	"context"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// ReadFromWAL counts the events that the relays in this process have taken from the WAL.
func (r *Rig) ReadFromWAL(ctx context.Context) (events int64) {
	var collected metricdata.ResourceMetrics
	_ = r.metrics.Collect(ctx, &collected) // A failure counts as none.
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			sum, _ := metric.Data.(metricdata.Sum[int64])
			for _, point := range sum.DataPoints {
				if from, _ := point.Attributes.Value("outbox.source"); metric.Name == "outbox.read" && from.AsString() == "wal" {
					events += point.Value
				}
			}
		}
	}
	return events
}
