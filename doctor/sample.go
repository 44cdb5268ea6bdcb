package doctor

import (
	"context"
	"slices"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

// checkSample gives one finding for each topic and event type that the validator refuses.
func checkSample(ctx context.Context, events *store.Store, options Options) []finding.Finding {
	const check = examine.Check("sensitive data")
	failed := func(err error) []finding.Finding {
		return []finding.Finding{check.Skip("mend this and run the doctor again", "%v", err)}
	}
	sample, err := events.Events(ctx, store.Query{Limit: options.SampleSize})
	if err != nil {
		return failed(err)
	}
	var findings []finding.Finding
	reported := map[[2]string]bool{}
	// Payloads are fetched a few at a time, since each may be large.
	for few := range slices.Chunk(sample, 50) {
		query := store.Query{WithPayloads: true, Limit: store.MaxQueryLimit}
		for _, event := range few {
			query.IDs = append(query.IDs, event.ID)
		}
		loaded, err := events.Events(ctx, query)
		if err != nil {
			return append(findings, failed(err)...)
		}
		for _, event := range loaded {
			kind := [2]string{event.Topic, event.Type}
			if err := options.Validator(event.Event()); err != nil && !reported[kind] {
				reported[kind] = true
				findings = append(findings, check.Warn("take it out at the writer, add the validator to store.Config, and prune what is stored",
					"%q events in topic %q, such as %s: %v", event.Type, event.Topic, event.ID, err))
			}
		}
	}
	return check.OrOK(findings, "none in the latest %d events", len(sample))
}
