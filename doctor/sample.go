package doctor

import (
	"context"
	"slices"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

const sensitiveData = examine.Check("sensitive data")

// payloadsPerQuery is how many payloads checkSample holds in memory at once. It is low because each may be large.
const payloadsPerQuery = 50

// checkSample applies options.Validator to the latest stored events. It gives one warning for
// each pair of topic and event type that the validator refuses, however many events have that pair.
func checkSample(ctx context.Context, events *store.Store, options Options) []finding.Finding {
	const cureForQuery = "mend this and run the doctor again"
	sample, err := events.Events(ctx, store.Query{Limit: options.SampleSize})
	if err != nil {
		return []finding.Finding{sensitiveData.Skip(cureForQuery, "%v", err)}
	}
	type eventKind struct{ topic, eventType string }
	reported := map[eventKind]bool{}
	var findings []finding.Finding
	for chunk := range slices.Chunk(sample, payloadsPerQuery) {
		loaded, err := withPayloads(ctx, events, chunk)
		if err != nil {
			return append(findings, sensitiveData.Skip(cureForQuery, "%v", err))
		}
		for _, event := range loaded {
			kind := eventKind{event.Topic, event.Type}
			if err := options.Validator(event.Event()); err != nil && !reported[kind] {
				reported[kind] = true
				findings = append(findings, sensitiveData.Warn(
					"take it out at the writer, add the validator to store.Config, and prune what is stored",
					"%q events in topic %q, such as %s: %v", event.Type, event.Topic, event.ID, err))
			}
		}
	}
	return sensitiveData.OrOK(findings, "none in the latest %d events", len(sample))
}

// withPayloads reads some listed events again, this time with their payloads.
func withPayloads(ctx context.Context, events *store.Store, listed []store.StoredEvent) ([]store.StoredEvent, error) {
	query := store.Query{WithPayloads: true, Limit: store.MaxQueryLimit}
	for _, event := range listed {
		query.IDs = append(query.IDs, event.ID)
	}
	return events.Events(ctx, query)
}
