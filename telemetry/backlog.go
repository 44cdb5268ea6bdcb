// Package telemetry holds the OpenTelemetry parts that live outside a forwarder:
// gauges for the backlog, and the consumer's end of a trace. The store records the
// trace at enqueue, and the forwarder measures and traces each send, by themselves.
package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/outbox/outbox/store"
)

const (
	instrumentation = "github.com/outbox/outbox/telemetry"
	statusTimeout   = 8 * time.Second
)

// ObserveBacklog reports a store's status as gauges, read from the database at each
// collection. It needs no forwarder, so it can show that none is running. If the
// database does not answer, the gauges are absent.
func ObserveBacklog(events *store.Store, provider metric.MeterProvider) (metric.Registration, error) {
	meter := provider.Meter(instrumentation)
	var gauges []metric.Observable
	var failure error
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		gauges, failure = append(gauges, g), errors.Join(failure, err)
		return g
	}
	pending := gauge("outbox.pending", "{event}", "Events that wait to be published.")
	oldest := gauge("outbox.oldest_age", "s", "How long the first pending event has waited.")
	dead := gauge("outbox.dead", "{event}", "Dead letters.")
	held := gauge("outbox.held_keys", "{key}", "Keys that wait for a retry or behind a dead letter.")
	paused := gauge("outbox.paused", "{topic}", "1 while the topic refuses events.")
	relays := gauge("outbox.relays", "{relay}", "Relays with a live lease.")
	unowned := gauge("outbox.unowned_shards", "{shard}", "Shards that no live relay works on.")
	source := gauge("outbox.relay_source", "{relay}", "Relays by where they get events: table, wal or standby.")
	offWAL := gauge("outbox.off_wal", "{relay}", "Relays that should read the WAL, and read the table.")
	slotLag := gauge("outbox.slot.lag", "By", "WAL that the server keeps for a replication slot.")
	debezium := gauge("outbox.debezium", "{outbox}", "1 while the outbox is set up for Debezium.")
	inboxDead := gauge("outbox.inbox.dead", "{message}", "A consumer's dead letters.")
	inboxWaiting := gauge("outbox.inbox.waiting", "{message}", "Messages that a consumer has parked for a retry, or behind another.")
	if failure != nil {
		return nil, failure
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		status, err := events.Status(ctx)
		if err != nil {
			return err
		}
		observer.ObserveFloat64(relays, float64(len(status.Relays)))
		observer.ObserveFloat64(unowned, float64(status.UnownedShards))
		bySource, relaysOffWAL := map[string]float64{"table": 0, "wal": 0, "standby": 0}, 0
		for _, relay := range status.Relays {
			bySource[relay.Source]++
			relaysOffWAL += min(len(relay.OffWALBecause), 1)
		}
		for name, count := range bySource {
			observer.ObserveFloat64(source, count, metric.WithAttributes(attribute.String("outbox.source", name)))
		}
		observer.ObserveFloat64(offWAL, float64(relaysOffWAL))
		observer.ObserveFloat64(debezium, map[bool]float64{true: 1}[status.Debezium])
		for _, slot := range status.Slots {
			observer.ObserveFloat64(slotLag, float64(slot.LagBytes), metric.WithAttributes(attribute.String("outbox.slot", slot.Name)))
		}
		for _, topic := range status.Topics {
			name := metric.WithAttributes(attribute.String("outbox.topic", topic.Topic))
			observer.ObserveFloat64(pending, float64(topic.Pending), name)
			observer.ObserveFloat64(oldest, topic.OldestAgeSeconds, name)
			observer.ObserveFloat64(dead, float64(topic.Dead), name)
			observer.ObserveFloat64(held, float64(topic.HeldKeys), name)
			observer.ObserveFloat64(paused, float64(min(len(topic.PausedBecause), 1)), name)
		}
		for _, consumer := range status.Consumers {
			name := metric.WithAttributes(attribute.String("outbox.consumer", consumer.Consumer), attribute.String("outbox.topic", consumer.Topic))
			observer.ObserveFloat64(inboxDead, float64(consumer.Dead), name)
			observer.ObserveFloat64(inboxWaiting, float64(consumer.Waiting), name)
		}
		return nil
	}, gauges...)
}
