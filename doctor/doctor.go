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
	"github.com/outbox/outbox/internal/finding"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// Finding is the result of one check: its name in Check, a Level, a Summary, and in
// Cure what to do about it.
type Finding = finding.Finding

// Level is how much a finding matters.
type Level = finding.Level

// The levels of a finding.
const (
	OK = finding.OK
	// Unchecked means that the check could not be made, not that it passed.
	Unchecked = finding.Unchecked
	// Warning is a risk, or a cause of delay.
	Warning = finding.Warning
	// Problem is something that stops events or loses them.
	Problem = finding.Problem
)

// Defaults for the fields of [Options].
const (
	DefaultOldAfter   = 5 * time.Minute
	DefaultSampleSize = 1000
)

const checkTimeout = 30 * time.Second

// Diagnoser is a transport that can check its broker's settings. The built-in ones are.
type Diagnoser interface {
	// Diagnose takes topics as the broker names them.
	Diagnose(ctx context.Context, topics []string) []Finding
}

// Options say what [Examine] looks at. The zero value checks the database and delivery.
type Options struct {
	// Broker is checked too, if set.
	Broker transports.Transport
	// WAL, if set, is checked for what logical replication needs. It is a *wal.Store.
	WAL interface {
		Diagnose(ctx context.Context) []Finding
	}
	// TopicPrefix is the relays'.
	TopicPrefix string
	// Topics are checked at the broker, beside those with recent or pending events.
	Topics []string
	// OldAfter is the age at which a pending event or an open transaction is reported.
	OldAfter time.Duration
	// Validator, if set, is applied to the latest SampleSize stored events.
	Validator  outbox.Validator
	SampleSize int
}

// Examine runs every check, and returns the findings with the most urgent first.
func Examine(ctx context.Context, events *store.Store, options Options) []Finding {
	options.OldAfter = cmp.Or(options.OldAfter, DefaultOldAfter)
	options.SampleSize = cmp.Or(options.SampleSize, DefaultSampleSize)
	var findings []Finding
	run := func(check func(context.Context) []Finding) {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		findings = append(findings, check(ctx)...)
	}
	topics := slices.Clone(options.Topics)
	run(func(ctx context.Context) []Finding {
		status, err := events.Status(ctx)
		if err != nil {
			return []Finding{delivery.Skip("mend the other findings and run the doctor again", "%v", err)}
		}
		for _, topic := range status.Topics {
			topics = append(topics, topic.Topic)
		}
		// Without these the broker's check covers fewer topics, and is still worth making.
		recent, _ := events.Events(ctx, store.Query{Limit: DefaultSampleSize})
		for _, event := range recent {
			topics = append(topics, event.Topic)
		}
		return checkDelivery(status, events.Config(), options.OldAfter)
	})
	run(func(ctx context.Context) []Finding { return events.Diagnose(ctx, options.OldAfter) })
	run(func(ctx context.Context) []Finding { return checkBroker(ctx, options, topics) })
	if options.WAL != nil {
		run(options.WAL.Diagnose)
	}
	if options.Validator != nil {
		run(func(ctx context.Context) []Finding { return checkSample(ctx, events, options) })
	}
	urgency := []Level{Problem, Warning, Unchecked, OK}
	slices.SortStableFunc(findings, func(a, b Finding) int { return slices.Index(urgency, a.Level) - slices.Index(urgency, b.Level) })
	return findings
}

func checkBroker(ctx context.Context, options Options, topics []string) []Finding {
	const check = finding.Check("broker")
	if options.Broker == nil {
		return []Finding{check.Skip("pass --broker-url", "no broker was given")}
	}
	var findings []Finding
	switch err := options.Broker.Ping(ctx); {
	case errors.Is(err, errors.ErrUnsupported):
		findings = append(findings, check.Skip("check the broker by hand", "this transport cannot be pinged"))
	case err != nil:
		return []Finding{check.Fail("check the broker and its URL; events wait in the outbox meanwhile", "%v", err)}
	default:
		findings = append(findings, check.OK("it takes messages"))
	}
	for i := range topics {
		topics[i] = options.TopicPrefix + topics[i]
	}
	slices.Sort(topics)
	return append(findings, finding.Of(ctx, options.Broker, slices.Compact(topics))...)
}
