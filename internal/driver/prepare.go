package driver

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outbox/outbox"
)

// This file has the steps of [Writer.Enqueue] that are the same on every database.

// SplitBySchedule parts the events without a schedule from those with one, and keeps their order. Of the
// scheduled events that share a name it returns only the last, which replaces the others.
func SplitBySchedule(events []outbox.Event) (immediate, scheduled []outbox.Event) {
	lastOfName := map[string]int{}
	for i, event := range events {
		if name := event.Schedule.Name; name != "" {
			lastOfName[name] = i
		}
	}
	for i, event := range events {
		switch name := event.Schedule.Name; {
		case event.Schedule.IsZero():
			immediate = append(immediate, event)
		case name == "" || lastOfName[name] == i:
			scheduled = append(scheduled, event)
		}
	}
	return immediate, scheduled
}

// IDAndHeaders returns an event's id, or a new one if it has none, and its headers as JSON, or nil if it has none.
func IDAndHeaders(event outbox.Event) (id uuid.UUID, headers []byte, err error) {
	if id = event.ID; id == uuid.Nil {
		if id, err = uuid.NewV7(); err != nil {
			return id, nil, fmt.Errorf("outbox: make an event id: %w", err)
		}
	}
	if len(event.Headers) > 0 {
		if headers, err = json.Marshal(event.Headers); err != nil {
			return id, nil, fmt.Errorf("outbox: encode headers: %w", err)
		}
	}
	return id, headers, nil
}

// TraceOf returns the W3C trace context in ctx. Either part may be empty.
func TraceOf(ctx context.Context) (parent, state string) {
	trace := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, trace)
	const maxTraceStateBytes = 1024
	if len(trace[outbox.HeaderTraceState]) > maxTraceStateBytes {
		// The table would refuse so long a tracestate. It comes from the service's caller, who must not be
		// able to fail the transaction, and W3C allows dropping it.
		delete(trace, outbox.HeaderTraceState)
	}
	return trace[outbox.HeaderTraceParent], trace[outbox.HeaderTraceState]
}
