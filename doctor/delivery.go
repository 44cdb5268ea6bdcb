package doctor

import (
	"regexp"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/finding"
	"github.com/outbox/outbox/store"
)

const delivery = finding.Check("delivery")

func checkDelivery(status store.Status, oldAfter time.Duration) []Finding {
	var findings []Finding
	if len(status.Relays) == 0 {
		findings = append(findings, delivery.Fail("start `outbox relay`, or the service that runs the forwarder", "no relay is running"))
	} else if status.UnownedShards > 0 {
		findings = append(findings, delivery.Warn("this passes within a lease after a relay starts or dies; if it lasts, read the relays' logs",
			"%d of 64 shards have no relay", status.UnownedShards))
	}
	for _, relay := range status.Relays {
		if relay.BrokerError != "" {
			findings = append(findings, delivery.Fail("mend the broker; the relay carries on by itself", "relay %q cannot publish: %s", relay.Name, relay.BrokerError))
		}
	}
	stopped := len(findings) > 0
	for _, topic := range status.Topics {
		before := len(findings)
		if topic.PausedBecause != "" {
			findings = append(findings, delivery.Fail("mend the topic at the broker; it resumes by itself within seconds",
				"topic %q is paused with %d pending: %s", topic.Topic, topic.Pending, topic.PausedBecause))
		}
		if selector := "--topic " + shellWord(topic.Topic); topic.Dead > 0 {
			findings = append(findings, delivery.Fail(
				"see `outbox dead list "+selector+"`; mend the cause and run `outbox dead retry "+selector+"`, or give up with `outbox dead discard "+selector+"`",
				"topic %q has %d dead letters and %d held keys: %s", topic.Topic, topic.Dead, topic.HeldKeys, topic.LastError))
		} else if topic.HeldKeys > 0 {
			findings = append(findings, delivery.Warn("mend the cause; they retry by themselves",
				"topic %q has %d keys waiting to retry: %s", topic.Topic, topic.HeldKeys, topic.LastError))
		}
		if age := time.Duration(topic.OldestAgeSeconds * float64(time.Second)); age > oldAfter && len(findings) == before && !stopped {
			findings = append(findings, delivery.Warn("watch it drain with `outbox status --watch`; if it must go first, give it a --weight",
				"topic %q has %d pending, the oldest for %s, and is sending %.0f a second", topic.Topic, topic.Pending, age.Round(time.Second), topic.PerSecond))
		}
	}
	return delivery.OrOK(findings, "%d relays; nothing is paused, dead or late", len(status.Relays))
}

var plainWord = regexp.MustCompile(`^\w[\w.:-]*$`)

// shellWord quotes a topic for a command that the operator will paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
