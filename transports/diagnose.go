package transports

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
)

// Diagnoser is an optional interface of a [Transport] that can check its broker's settings for package doctor. The
// built-in transports implement it.
type Diagnoser interface {
	// Diagnose returns what could stop or lose the events of these topics, which have the names that the broker knows
	// them by. It must change nothing at the broker. A check that could not be made is reported as a finding too, at
	// the level [finding.Unchecked].
	Diagnose(ctx context.Context, topics []string) []finding.Finding
}

// Diagnose returns the findings of a transport that is a [Diagnoser], and nil for any other. A transport that wraps
// another can implement Diagnoser by calling this function on the inner one.
func Diagnose(ctx context.Context, transport Transport, topics []string) []finding.Finding {
	if diagnoser, can := transport.(Diagnoser); can {
		return diagnoser.Diagnose(ctx, topics)
	}
	return nil
}
