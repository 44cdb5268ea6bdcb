// Package telemetry holds the OpenTelemetry parts that live outside a forwarder (the relay that publishes
// events): gauges for the backlog, and the consumer's end of a trace. The rest needs nothing from this
// package: the store saves the trace context at enqueue, and the forwarder measures and traces each send.
package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

const (
	// instrumentation names this package to OpenTelemetry, as the scope of its meter and its tracer.
	instrumentation = "github.com/outbox/outbox/telemetry"
	// statusTimeout bounds the query for the outbox's status, which runs each time that the metrics are collected.
	statusTimeout = 8 * time.Second
)

// ObserveBacklog reports a store's status as gauges, read from the database at each collection. It works without
// a forwarder, so it can show that none is running. If the database does not answer, the gauges are absent.
func ObserveBacklog(events *store.Store, provider metric.MeterProvider) (metric.Registration, error) {
	return ObserveBacklogWith(events, provider, BacklogOptions{})
}

// BacklogOptions holds the settings of [ObserveBacklogWith].
type BacklogOptions struct {
	// Broker, if it is a [transports.LagReader], is asked at each collection what it owes to the consumers that
	// have stopped. Without it they have no lag, since only a running consumer reports its own.
	Broker transports.Transport
}

// ObserveBacklogWith is [ObserveBacklog] with all its settings.
func ObserveBacklogWith(events *store.Store, provider metric.MeterProvider, options BacklogOptions) (metric.Registration, error) {
	meter := provider.Meter(instrumentation)
	g, err := newGauges(meter)
	if err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		return g.observe(ctx, observer, events, options)
	}, g.all...)
}

// observe reads one outbox's status, and reports every gauge of it.
func (g *gauges) observe(ctx context.Context, observer metric.Observer, events *store.Store, options BacklogOptions) error {
	status, err := events.Status(ctx)
	if err != nil {
		return err
	}
	g.observeRelays(observer, status)
	g.observeTopics(observer, status.Topics)
	observer.ObserveFloat64(g.scheduled, float64(status.Scheduled.Waiting))
	observer.ObserveFloat64(g.overdue, float64(status.Scheduled.Overdue))
	observer.ObserveFloat64(g.overdueAge, status.Scheduled.OverdueSeconds)
	g.observeConsumers(observer, status.Consumers)
	if err := health.AskAboutMissed(ctx, options.Broker, status.Subscriptions); err != nil {
		otel.Handle(err) // Returning it could cost the collection its other gauges.
	}
	g.observeSubscriptions(observer, status.Subscriptions)
	return nil
}

// gauges is the instruments that [ObserveBacklog] reports.
type gauges struct {
	pending, oldestAge, dead, heldKeys, paused                    metric.Float64ObservableGauge
	relays, unownedShards, relaySource, offWAL, slotLag, debezium metric.Float64ObservableGauge
	scheduled, overdue, overdueAge                                metric.Float64ObservableGauge
	inboxDead, inboxWaiting                                       metric.Float64ObservableGauge
	processes, lag, delay, inHandAge, stuck, behind               metric.Float64ObservableGauge
	// all lists the gauges above, since a callback must be registered with every instrument that it observes.
	all []metric.Observable
}

func newGauges(meter metric.Meter) (*gauges, error) {
	g := &gauges{}
	var errs error
	add := func(name, unit, description string) metric.Float64ObservableGauge {
		gauge, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = errors.Join(errs, err)
		g.all = append(g.all, gauge)
		return gauge
	}
	g.pending = add("outbox.pending", "{event}", "Events that wait to be published.")
	g.oldestAge = add("outbox.oldest_age", "s", "How long the first pending event has waited.")
	g.dead = add("outbox.dead", "{event}", "Dead letters.")
	g.heldKeys = add("outbox.held_keys", "{key}", "Keys that wait for a retry or behind a dead letter.")
	g.paused = add("outbox.paused", "{topic}", "1 while the topic refuses events.")
	g.scheduled = add("outbox.scheduled", "{event}", "Scheduled events that have not become pending yet.")
	g.overdue = add("outbox.scheduled.overdue", "{event}", "Scheduled events whose time has come.")
	g.overdueAge = add("outbox.scheduled.overdue_age", "s", "How long the first scheduled event has been overdue.")
	g.relays = add("outbox.relays", "{relay}", "Relays with a live lease.")
	g.unownedShards = add("outbox.unowned_shards", "{shard}", "Shards that no live relay works on.")
	g.relaySource = add("outbox.relay_source", "{relay}", "Relays by where they get events: table, wal, standby or idle.")
	g.offWAL = add("outbox.off_wal", "{relay}", "Relays that should read the WAL, and read the table.")
	g.slotLag = add("outbox.slot.lag", "By", "WAL that the server keeps for a replication slot.")
	g.debezium = add("outbox.debezium", "{outbox}", "1 while the outbox is set up for Debezium.")
	g.inboxDead = add("outbox.inbox.dead", "{message}", "A consumer's dead letters.")
	g.inboxWaiting = add("outbox.inbox.waiting", "{message}",
		"Messages that a consumer has parked for a retry, or behind another.")
	g.processes = add("outbox.inbox.processes", "{process}", "A consumer's processes that are subscribed to a topic.")
	g.lag = add("outbox.inbox.lag", "{message}", "Messages that the broker owes to a consumer.")
	g.delay = add("outbox.inbox.delay", "s", "How old a consumer's latest event was when it arrived.")
	g.inHandAge = add("outbox.inbox.in_hand_age", "s", "How long a consumer has had its oldest message in hand.")
	g.stuck = add("outbox.inbox.stuck", "{consumer}",
		"1 while a consumer has had a message in hand for too long, or can neither handle nor park one.")
	g.behind = add("outbox.inbox.behind", "{consumer}",
		"1 while a consumer has a lag, and gets its events late, makes no progress or has no process.")
	return g, errs
}

// observeRelays reports on whatever reads the outbox: the relays, their replication slots and Debezium.
func (g *gauges) observeRelays(observer metric.Observer, status store.Status) {
	observer.ObserveFloat64(g.relays, float64(len(status.Relays)))
	observer.ObserveFloat64(g.unownedShards, float64(status.UnownedShards))
	bySource := map[string]float64{"table": 0, "wal": 0, "standby": 0} // A source without relays is reported as zero.
	offWAL := 0.0
	for _, relay := range status.Relays {
		bySource[relay.Source]++
		offWAL += oneIf(relay.OffWALBecause != "")
	}
	for source, count := range bySource {
		observer.ObserveFloat64(g.relaySource, count, metric.WithAttributes(attribute.String("outbox.source", source)))
	}
	observer.ObserveFloat64(g.offWAL, offWAL)
	observer.ObserveFloat64(g.debezium, oneIf(status.Debezium))
	for _, slot := range status.Slots {
		labels := metric.WithAttributes(attribute.String("outbox.slot", slot.Name))
		observer.ObserveFloat64(g.slotLag, float64(slot.LagBytes), labels)
	}
}

func (g *gauges) observeTopics(observer metric.Observer, topics []store.TopicStatus) {
	for _, topic := range topics {
		labels := metric.WithAttributes(attribute.String("outbox.topic", topic.Topic))
		observer.ObserveFloat64(g.pending, float64(topic.Pending), labels)
		observer.ObserveFloat64(g.oldestAge, topic.OldestAgeSeconds, labels)
		observer.ObserveFloat64(g.dead, float64(topic.Dead), labels)
		observer.ObserveFloat64(g.heldKeys, float64(topic.HeldKeys), labels)
		observer.ObserveFloat64(g.paused, oneIf(topic.PausedBecause != ""), labels)
	}
}

func (g *gauges) observeConsumers(observer metric.Observer, consumers []store.ConsumerStatus) {
	for _, consumer := range consumers {
		labels := consumerLabels(consumer.Consumer, consumer.Topic)
		observer.ObserveFloat64(g.inboxDead, float64(consumer.Dead), labels)
		observer.ObserveFloat64(g.inboxWaiting, float64(consumer.Waiting), labels)
	}
}

func (g *gauges) observeSubscriptions(observer metric.Observer, subscriptions []store.SubscriptionStatus) {
	for _, s := range subscriptions {
		labels, state, inHandAge := consumerLabels(s.Consumer, s.Topic), health.Judge(s, health.DefaultLateAfter), 0.0
		if s.Oldest != nil {
			inHandAge = s.Oldest.AgeSeconds
		}
		if s.LagMessages != nil {
			observer.ObserveFloat64(g.lag, float64(*s.LagMessages), labels)
		}
		observer.ObserveFloat64(g.processes, float64(s.Processes), labels)
		observer.ObserveFloat64(g.delay, s.DelaySeconds, labels)
		observer.ObserveFloat64(g.inHandAge, inHandAge, labels)
		observer.ObserveFloat64(g.stuck, oneIf(state.IsStuck()), labels)
		observer.ObserveFloat64(g.behind, oneIf(state.IsBehind()), labels)
	}
}

func consumerLabels(consumer, topic string) metric.MeasurementOption {
	return metric.WithAttributes(attribute.String("outbox.consumer", consumer), attribute.String("outbox.topic", topic))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
