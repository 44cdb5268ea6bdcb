package health

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

// Delivery is the doctor's check of whether events are moving.
const Delivery = examine.Check("delivery")

// CheckDelivery reports, from an outbox's status, whatever keeps events from reaching the broker or from being
// handled by a consumer that uses package inbox. An event counts as late once it is older than oldAfter.
func CheckDelivery(status store.Status, config store.Config, oldAfter time.Duration) []finding.Finding {
	findings := slices.Concat(checkRelaysRunning(status), checkRelayErrors(status.Relays))
	relaysAreSound := len(findings) == 0
	for _, topic := range status.Topics {
		blockages := checkTopicBlocked(topic, config)
		findings = append(findings, blockages...)
		// A late topic is worth a finding of its own only if no other finding explains the delay.
		if relaysAreSound && len(blockages) == 0 {
			findings = append(findings, checkTopicLate(topic, status, oldAfter)...)
		}
	}
	findings = append(findings, checkOverdue(status, oldAfter)...)
	findings = append(findings, checkRelaysSlowed(status.Relays)...)
	findings = append(findings, CheckParked(status.Consumers, config)...)
	return Delivery.OrOK(findings, "nothing is paused, dead or late; live relays: %d", len(status.Relays))
}

// CheckParked is the part of [CheckDelivery] that holds for a database which has only consumers.
func CheckParked(parked []store.ConsumerStatus, config store.Config) (findings []finding.Finding) {
	for _, consumer := range parked {
		findings = append(findings, describeConsumer(consumer, config))
	}
	return findings
}

// checkRelaysRunning reports if some or all events have nothing to publish them: neither a relay nor Debezium.
func checkRelaysRunning(status store.Status) []finding.Finding {
	switch {
	case len(status.Relays) == 0 && status.Debezium:
		if !slices.ContainsFunc(status.Slots, isReadByDebezium) {
			return []finding.Finding{Delivery.Fail(
				"start the connector, or `outbox relay`",
				"the outbox is set up for Debezium, and no connector is reading")}
		}
	case len(status.Relays) == 0 && len(status.Subscriptions) > 0 && len(status.Topics) == 0 && status.Scheduled.Waiting == 0:
		return []finding.Finding{Delivery.Warn(
			"nothing, if this database has only consumers; else start `outbox relay`, or the service that runs the forwarder",
			"this database has no relay, and no event waits for one")}
	case len(status.Relays) == 0:
		return []finding.Finding{Delivery.Fail(
			"start `outbox relay`, or the service that runs the forwarder",
			"no relay is running")}
	case status.UnownedShards > 0:
		return []finding.Finding{Delivery.Warn(
			"this passes within a lease after a relay starts or dies; if it lasts, read the relays' logs",
			"%d of %d shards have no relay", status.UnownedShards, driver.ShardCount)}
	}
	return nil
}

func isReadByDebezium(slot store.SlotStatus) bool {
	return slot.Active && strings.HasSuffix(slot.Name, "_debezium")
}

// checkRelayErrors reports the relays that cannot use their broker or the database.
func checkRelayErrors(relays []store.RelayStatus) (findings []finding.Finding) {
	for _, relay := range relays {
		if relay.BrokerError != "" {
			findings = append(findings, Delivery.Fail(
				"mend that cause; the relay carries on by itself",
				"relay %q cannot publish: %s", relay.Name, relay.BrokerError))
		}
		if relay.DatabaseError != "" {
			findings = append(findings, Delivery.Fail(
				"mend that, and run the doctor with the relay's role; it carries on by itself",
				"relay %q cannot use the tables: %s", relay.Name, relay.DatabaseError))
		}
	}
	return findings
}

// checkRelaysSlowed reports the relays that publish, but later than they could.
func checkRelaysSlowed(relays []store.RelayStatus) (findings []finding.Finding) {
	for _, relay := range relays {
		if relay.ThrottledBecause != "" {
			findings = append(findings, Delivery.Warn(
				"raise the broker's quota, or give urgent topics a --weight",
				"relay %q is slowed down by its broker: %s", relay.Name, relay.ThrottledBecause))
		}
		if relay.OffWALBecause != "" {
			findings = append(findings, Delivery.Warn(
				"if it lasts, run the doctor with --source wal; events still flow, a little later",
				"relay %q reads the table, not the WAL: %s", relay.Name, relay.OffWALBecause))
		}
	}
	return findings
}

// checkTopicBlocked reports if a topic is paused, or if some of its aggregates wait behind an event that has failed.
func checkTopicBlocked(topic store.TopicStatus, config store.Config) (findings []finding.Finding) {
	if topic.PausedBecause != "" {
		findings = append(findings, Delivery.Fail(
			"mend the cause that it names; the topic then resumes by itself within seconds",
			"topic %q is paused with %d pending: %s", topic.Topic, topic.Pending, topic.PausedBecause))
	}
	flags := TopicFlags(config, topic.Topic)
	switch {
	case topic.Dead > 0:
		findings = append(findings, Delivery.Fail(DeadLetterCure(flags),
			"topic %q has dead letters (%d) and held keys (%d): %s", topic.Topic, topic.Dead, topic.HeldKeys, topic.LastError))
	case topic.HeldKeys > 0:
		cure := "mend the cause, and they retry by themselves; " +
			"or find them with `outbox events --failing " + flags + "` and discard them by id"
		findings = append(findings, Delivery.Warn(cure,
			"topic %q has %d keys waiting to retry: %s", topic.Topic, topic.HeldKeys, topic.LastError))
	}
	return findings
}

// checkTopicLate reports if a topic's oldest pending event is older than oldAfter. That is only
// a warning while the relays are sending events of any topic, since they are then just busy.
func checkTopicLate(topic store.TopicStatus, status store.Status, oldAfter time.Duration) []finding.Finding {
	age := time.Duration(topic.OldestAgeSeconds * float64(time.Second))
	if age <= oldAfter {
		return nil
	}
	summary := fmt.Sprintf("topic %q has %d pending, the oldest for %s, and is sending %.0f a second",
		topic.Topic, topic.Pending, age.Round(time.Second), topic.PerSecond)
	isMoving := func(topic store.TopicStatus) bool { return topic.PerSecond > 0 }
	switch {
	case len(status.Relays) == 0: // With no relay and no finding about that, Debezium is what publishes.
		const cure = "read the connector's log, and check the slot's name in its heartbeat.action.query"
		return []finding.Finding{Delivery.Fail(cure, "%s", summary)}
	case !slices.ContainsFunc(status.Topics, isMoving):
		const cure = "no topic is moving; unless the relays have just started, read their logs and restart them"
		return []finding.Finding{Delivery.Fail(cure, "%s", summary)}
	default:
		const cure = "watch it drain with `outbox status --watch`; if it must go first, give it a --weight"
		return []finding.Finding{Delivery.Warn(cure, "%s", summary)}
	}
}

// checkOverdue reports if a scheduled event has been due for longer than oldAfter, and has not become pending.
func checkOverdue(status store.Status, oldAfter time.Duration) []finding.Finding {
	age := time.Duration(status.Scheduled.OverdueSeconds * float64(time.Second))
	if age <= oldAfter {
		return nil
	}
	cure := "run a relay of this release and read its log; if only a few are left, " +
		"look for an open transaction that has changed them, or a pending event or dead letter with the same id"
	if status.Debezium {
		cure = "run `outbox debezium enable` again, since the heartbeat of an earlier release does not enqueue them"
	}
	return []finding.Finding{Delivery.Fail(cure,
		"scheduled events are overdue: %d, the first by %s", status.Scheduled.Overdue, age.Round(time.Second))}
}

// describeConsumer returns the finding for a consumer of an inbox. There always is one, because
// a status lists only the consumers that have dead letters or waiting messages.
func describeConsumer(c store.ConsumerStatus, config store.Config) finding.Finding {
	flags := ConsumerFlags(config, c.Consumer, c.Topic)
	if c.Dead > 0 {
		return Delivery.Fail(DeadLetterCure(flags),
			"consumer %q of topic %q has dead letters (%d) and waiting messages (%d): %s",
			c.Consumer, c.Topic, c.Dead, c.Waiting, c.LastError)
	}
	return Delivery.Warn(
		"they retry by themselves while the consumer runs; see `outbox events "+flags+"`",
		"consumer %q has %d messages of topic %q waiting: %s", c.Consumer, c.Waiting, c.Topic, c.LastError)
}
