package transports

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
)

// Diagnoser is a transport that can check its broker's settings for package doctor. The
// built-in ones are.
type Diagnoser interface {
	// Diagnose takes topics as the broker names them, and changes nothing.
	Diagnose(ctx context.Context, topics []string) []finding.Finding
}

// Diagnose returns what a transport finds, if it is a [Diagnoser]. A transport that wraps
// another passes the call on with it.
func Diagnose(ctx context.Context, transport Transport, topics []string) []finding.Finding {
	if diagnoser, can := transport.(Diagnoser); can {
		return diagnoser.Diagnose(ctx, topics)
	}
	return nil
}
