package doctor

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

const delivery = examine.Check("delivery")

func checkDelivery(status store.Status, config store.Config, oldAfter time.Duration) []finding.Finding {
	var findings []finding.Finding
	switch {
	case len(status.Relays) == 0 && status.Debezium:
		if !slices.ContainsFunc(status.Slots, func(slot store.SlotStatus) bool { return slot.Active && strings.HasSuffix(slot.Name, "_debezium") }) {
			findings = append(findings, delivery.Fail("start the connector, or `outbox relay`", "the outbox is set up for Debezium, and no connector is reading"))
		}
	case len(status.Relays) == 0:
		findings = append(findings, delivery.Fail("start `outbox relay`, or the service that runs the forwarder", "no relay is running"))
	case status.UnownedShards > 0:
		findings = append(findings, delivery.Warn("this passes within a lease after a relay starts or dies; if it lasts, read the relays' logs",
			"%d of 64 shards have no relay", status.UnownedShards))
	}
	for _, relay := range status.Relays {
		if relay.BrokerError != "" {
			findings = append(findings, delivery.Fail("mend the broker; the relay carries on by itself", "relay %q cannot publish: %s", relay.Name, relay.BrokerError))
		}
		if relay.DatabaseError != "" {
			findings = append(findings, delivery.Fail("mend that, and run the doctor with the relay's role; it carries on by itself",
				"relay %q cannot use the tables: %s", relay.Name, relay.DatabaseError))
		}
	}
	stopped := len(findings) > 0
	anyMoving := slices.ContainsFunc(status.Topics, func(topic store.TopicStatus) bool { return topic.PerSecond > 0 })
	for _, topic := range status.Topics {
		before := len(findings)
		if topic.PausedBecause != "" {
			findings = append(findings, delivery.Fail("mend the cause that it names; the topic then resumes by itself within seconds",
				"topic %q is paused with %d pending: %s", topic.Topic, topic.Pending, topic.PausedBecause))
		}
		if selector := selectTopic(config, topic.Topic); topic.Dead > 0 {
			findings = append(findings, delivery.Fail(deadLetterCure(selector),
				"topic %q has %d dead letters and %d held keys: %s", topic.Topic, topic.Dead, topic.HeldKeys, topic.LastError))
		} else if topic.HeldKeys > 0 {
			findings = append(findings, delivery.Warn("mend the cause, and they retry by themselves; or find them with `outbox events --failing "+selector+"` and discard them by id",
				"topic %q has %d keys waiting to retry: %s", topic.Topic, topic.HeldKeys, topic.LastError))
		}
		if age := time.Duration(topic.OldestAgeSeconds * float64(time.Second)); age > oldAfter && len(findings) == before && !stopped {
			report, cure := delivery.Warn, "watch it drain with `outbox status --watch`; if it must go first, give it a --weight"
			if len(status.Relays) == 0 {
				report, cure = delivery.Fail, "read the connector's log, and check the slot's name in its heartbeat.action.query"
			} else if !anyMoving {
				report, cure = delivery.Fail, "no topic is moving; unless the relays have just started, read their logs and restart them"
			}
			findings = append(findings, report(cure,
				"topic %q has %d pending, the oldest for %s, and is sending %.0f a second", topic.Topic, topic.Pending, age.Round(time.Second), topic.PerSecond))
		}
	}
	for _, relay := range status.Relays {
		if relay.ThrottledBecause != "" {
			findings = append(findings, delivery.Warn("raise the broker's quota, or give urgent topics a --weight",
				"relay %q is slowed down by its broker: %s", relay.Name, relay.ThrottledBecause))
		}
		if relay.OffWALBecause != "" {
			findings = append(findings, delivery.Warn("if it lasts, run the doctor with --source wal; events still flow, a little later",
				"relay %q reads the table, not the WAL: %s", relay.Name, relay.OffWALBecause))
		}
	}
	for _, c := range status.Consumers {
		if selector := "--consumer " + shellWord(c.Consumer) + " " + selectTopic(config, c.Topic); c.Dead > 0 {
			findings = append(findings, delivery.Fail(deadLetterCure(selector),
				"consumer %q has %d dead letters of topic %q, and %d messages waiting: %s", c.Consumer, c.Dead, c.Topic, c.Waiting, c.LastError))
		} else {
			findings = append(findings, delivery.Warn("they retry by themselves while the consumer runs; see `outbox events "+selector+"`",
				"consumer %q has %d messages of topic %q waiting: %s", c.Consumer, c.Waiting, c.Topic, c.LastError))
		}
	}
	return delivery.OrOK(findings, "nothing is paused, dead or late; live relays: %d", len(status.Relays))
}

func deadLetterCure(selector string) string {
	return "see `outbox dead list " + selector + "`; mend the cause and run `outbox dead retry " + selector + "`, or give up with `outbox dead discard " + selector + "`"
}

// selectTopic names the outbox too, so that a pasted command cannot act on another.
func selectTopic(config store.Config, topic string) string {
	flags := "--topic " + shellWord(topic)
	if config.Schema != "" {
		flags += " --schema " + shellWord(config.Schema)
	}
	if config.TablePrefix != store.DefaultTablePrefix {
		flags += " --table-prefix " + config.TablePrefix
	}
	return flags
}

var plainWord = regexp.MustCompile(`^\w[\w.:-]*$`)

// shellWord quotes a topic for a command that the operator will paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
