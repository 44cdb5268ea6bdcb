// Package doctor finds out why events are not arriving, and what could lose them.
// It only reads: it publishes nothing and changes no setting.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// Defaults for the fields of [Options].
const (
	DefaultOldAfter   = 5 * time.Minute
	DefaultSampleSize = 1000
)

// checkTimeout bounds each group of checks, so that a server which hangs does not keep the others from being checked.
const checkTimeout = 30 * time.Second

// Options say what [Examine] looks at. The zero value checks the database and delivery.
type Options struct {
	// Broker is checked too, if set. If it is a [transports.LagReader], it is asked what it owes to consumers that have stopped.
	Broker transports.Transport
	// WAL is the store through which relays read the write-ahead log. If it is set, the database
	// is also checked for what logical replication needs.
	WAL *wal.Store
	// TopicPrefix is what the relays put before each topic's name at the broker.
	TopicPrefix string
	// Topics are checked at the broker, besides the topics that have recent or pending events.
	Topics []string
	// OldAfter is the age at which a pending event, an open transaction or an event that reaches a consumer is reported.
	// The default is [DefaultOldAfter].
	OldAfter time.Duration
	// Validator, if set, is applied to the latest stored events, to find sensitive data. Events that it refuses give warnings.
	Validator outbox.Validator
	// SampleSize is how many events Validator is applied to. The default is [DefaultSampleSize].
	SampleSize int
}

// Examine runs every check, and returns the findings with the most urgent first.
// A check that cannot be made gives a finding too, and does not stop the others.
func Examine(ctx context.Context, events *store.Store, options Options) []finding.Finding {
	options.OldAfter = cmp.Or(options.OldAfter, DefaultOldAfter)
	options.SampleSize = cmp.Or(options.SampleSize, DefaultSampleSize)
	var findings []finding.Finding
	run := func(check func(context.Context) []finding.Finding) {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		findings = append(findings, check(ctx)...)
	}
	topics := slices.Clone(options.Topics)
	run(func(ctx context.Context) []finding.Finding {
		status, err := events.Status(ctx)
		if err != nil {
			return []finding.Finding{health.Delivery.Skip("mend the other findings and run the doctor again", "%v", err)}
		}
		topics = append(topics, topicsInUse(ctx, events, status)...)
		delivery := health.CheckDelivery(status, events.Config(), options.OldAfter)
		consumers := health.CheckConsumers(ctx, status.Subscriptions, events.Config(), options.Broker, options.OldAfter)
		const noneHere = "none reports to this database; for one with a database of its own, run the doctor on that"
		return slices.Concat(delivery, health.Consumers.OrOK(consumers, noneHere))
	})
	run(func(ctx context.Context) []finding.Finding { return driver.Of(events).Diagnose(ctx, options.OldAfter) })
	run(func(ctx context.Context) []finding.Finding { return checkBroker(ctx, options, topics) })
	if options.WAL != nil {
		run(options.WAL.Diagnose)
	}
	if options.Validator != nil {
		run(func(ctx context.Context) []finding.Finding { return checkSample(ctx, events, options) })
	}
	slices.SortStableFunc(findings, func(a, b finding.Finding) int {
		return slices.Index(mostUrgentFirst, a.Level) - slices.Index(mostUrgentFirst, b.Level)
	})
	return findings
}

var mostUrgentFirst = []finding.Level{finding.Problem, finding.Warning, finding.Unchecked, finding.OK}

// topicsInUse returns the topics that are in the status or have recent events. A topic may be listed many times.
func topicsInUse(ctx context.Context, events *store.Store, status store.Status) (topics []string) {
	for _, topic := range status.Topics {
		topics = append(topics, topic.Topic)
	}
	// If this query fails, the broker is checked for fewer topics, which is still worth doing.
	recent, _ := events.Events(ctx, store.Query{Limit: DefaultSampleSize})
	for _, event := range recent {
		topics = append(topics, event.Topic)
	}
	return topics
}

// checkBroker pings the broker, and then has its transport check the broker's settings and the given topics.
func checkBroker(ctx context.Context, options Options, topics []string) []finding.Finding {
	const check = examine.Check("broker")
	if options.Broker == nil {
		return []finding.Finding{check.Skip("pass --broker-url", "no broker was given")}
	}
	pingErr := options.Broker.Ping(ctx)
	var prefixed []string
	for _, topic := range topics {
		prefixed = append(prefixed, options.TopicPrefix+topic)
	}
	slices.Sort(prefixed)
	// The transport's checks run even if the ping has failed: the broker may only be full or read-only, or be one of
	// several brokers behind the transport.
	own := transports.Diagnose(ctx, options.Broker, slices.Compact(prefixed))
	switch {
	case pingErr == nil:
		return slices.Insert(own, 0, check.OK("it takes messages"))
	case !errors.Is(pingErr, errors.ErrUnsupported):
		const cure = "check the broker and its URL; events wait in the outbox meanwhile"
		return slices.Insert(own, 0, check.Fail(cure, "%v", pingErr))
	case len(own) == 0:
		return []finding.Finding{check.Skip("check the broker by hand", "this transport cannot be pinged")}
	}
	return own
}
