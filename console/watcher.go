package console

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/store"
)

const (
	// statusSlot must be longer than the two seconds for which the script waits between its requests.
	statusSlot = 3 * time.Second
	checksSlot = 30 * time.Second
	// chartSpan is how far back the charts go.
	chartSpan = 5 * time.Minute
)

// watcher has the readings of one store that all visitors share.
type watcher struct {
	store     *store.Store
	snapshots shared[snapshot]
	// checks has the doctor's findings that do not follow from a status: those on settings, grants and the broker.
	checks shared[[]finding.Finding]
	// topicPrefix is what the relays put before a topic's name.
	topicPrefix string
}

// snapshot is a status, the findings that follow from it, and the figures of the statuses before it.
type snapshot struct {
	store.Status
	findings []finding.Finding
	samples  []sample
}

type sample struct {
	at     time.Time
	topics map[string]figures
}

// figures are what is charted of a topic, or of all together.
type figures struct{ pending, perSecond, lagSeconds float64 }

// newWatcher takes the store of an outbox, or else of consumers alone, where no relay is expected.
func (c *console) newWatcher(events *store.Store, isOutbox bool) *watcher {
	options, config := c.config.Doctor, events.Config()
	if c.tenants != nil {
		options.TopicPrefix = strings.ReplaceAll(options.TopicPrefix, routes.TenantPlaceholder, config.Schema)
	}
	w := &watcher{store: events, topicPrefix: options.TopicPrefix}
	w.snapshots.slot, w.snapshots.timeout = statusSlot, readTimeout
	w.snapshots.read = func(ctx context.Context, last snapshot) (snapshot, error) {
		status, err := events.Status(ctx)
		if err != nil {
			return snapshot{}, err
		}
		findings := health.CheckParked(status.Consumers, config)
		if isOutbox {
			findings = health.CheckDelivery(status, config, options.OldAfter)
		} else {
			status.Topics = nil // They are another service's.
		}
		findings = append(findings, health.CheckConsumers(ctx, status.Subscriptions, config, options.Broker, options.OldAfter)...)
		return snapshot{status, findings, withSample(last.samples, status.Topics)}, nil
	}
	w.checks.slot, w.checks.timeout = checksSlot, 2*time.Minute
	w.checks.read = func(ctx context.Context, _ []finding.Finding) ([]finding.Finding, error) {
		findings := slices.DeleteFunc(doctor.Examine(ctx, events, options), func(f finding.Finding) bool {
			return isFromSnapshot(f) || f.Check == "broker" && options.Broker == nil
		})
		return findings, nil
	}
	return w
}

// withSample returns a new list, since pages may still be reading the old one.
func withSample(samples []sample, topics []store.TopicStatus) []sample {
	latest := sample{at: time.Now(), topics: map[string]figures{}}
	for _, topic := range topics {
		latest.topics[topic.Topic] = figures{float64(topic.Pending), topic.PerSecond, topic.LagP95Seconds}
	}
	kept := slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return latest.at.Sub(s.at) > chartSpan })
	return append(kept, latest)
}

// total adds the topics up, and has the worst of their lags.
func (s sample) total() (sum figures) {
	for _, topic := range s.topics {
		sum = figures{sum.pending + topic.pending, sum.perSecond + topic.perSecond, max(sum.lagSeconds, topic.lagSeconds)}
	}
	return sum
}

func (s snapshot) deadLetters() (count int64) {
	for _, topic := range s.Topics {
		count += topic.Dead
	}
	for _, consumer := range s.Consumers {
		count += consumer.Dead
	}
	return count
}

// isFromSnapshot reports whether a finding is of a check that is made on each database's snapshot.
func isFromSnapshot(f finding.Finding) bool {
	return f.Check == string(health.Delivery) || f.Check == string(health.Consumers)
}
