// Package outcomes lets a transport return at its deadline even though its broker's client ignores contexts.
//
// A message's outcome is the error that PublishBatch returns for it, and its position is its index in the batch. The
// transport sends in a goroutine, and sets each outcome as it learns it. If the broker acknowledges two of three
// messages and then hangs, [Collect] returns nil, nil and "no answer before the deadline", and leaves the goroutine
// behind.
package outcomes

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// Collector holds the outcome of each message in a batch. It is safe for concurrent use.
type Collector struct {
	mu       sync.Mutex
	outcomes []error
}

// Set records an outcome for the messages at these positions, replacing any earlier one. A call after [Collect] has
// returned is harmless, and has no effect on what it returned.
func (c *Collector) Set(outcome error, positions ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, position := range positions {
		c.outcomes[position] = outcome
	}
}

// Collect runs send in a goroutine, and returns the outcomes of count messages as soon as send returns or ctx ends. If
// ctx has ended already, send is not called.
//
// A message for which send has set no outcome gets an error that wraps the argument unknown. Callers pass
// transports.ErrUnavailable, which this package cannot name because package transports imports it.
func Collect(ctx context.Context, count int, unknown error, send func(*Collector)) []error {
	unanswered := fmt.Errorf("%w: no answer before the deadline", unknown)
	collector := &Collector{outcomes: slices.Repeat([]error{unanswered}, count)}
	if ctx.Err() == nil {
		done := make(chan struct{})
		go func() {
			defer close(done)
			send(collector)
		}()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	collector.mu.Lock()
	defer collector.mu.Unlock()
	return slices.Clone(collector.outcomes)
}

// CollectOne is [Collect] for a call with a single outcome, such as a ping.
func CollectOne(ctx context.Context, unknown error, call func() error) error {
	return Collect(ctx, 1, unknown, func(collector *Collector) { collector.Set(call(), 0) })[0]
}
