// Package outcomes puts a deadline on broker clients that ignore contexts.
package outcomes

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Sheet holds the outcome of each message in a batch. It is safe for concurrent use.
type Sheet struct {
	mu       sync.Mutex
	outcomes []error
}

// Set records an outcome for the messages at these positions. A later call wins.
func (s *Sheet) Set(outcome error, positions ...int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, position := range positions {
		s.outcomes[position] = outcome
	}
}

// Collect runs send and returns the outcomes so far as soon as it finishes or ctx
// ends. Those that send has not set are unknown, wrapped with the reason.
func Collect(ctx context.Context, messages int, unknown error, send func(*Sheet)) []error {
	unanswered := fmt.Errorf("%w: no answer before the deadline", unknown)
	sheet := &Sheet{outcomes: slices.Repeat([]error{unanswered}, messages)}
	if ctx.Err() == nil {
		done := make(chan struct{})
		go func() {
			defer close(done)
			send(sheet)
		}()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	sheet.mu.Lock()
	defer sheet.mu.Unlock()
	return slices.Clone(sheet.outcomes)
}

// Of is Collect for a call with a single outcome.
func Of(ctx context.Context, unknown error, call func() error) error {
	return Collect(ctx, 1, unknown, func(sheet *Sheet) { sheet.Set(call(), 0) })[0]
}
