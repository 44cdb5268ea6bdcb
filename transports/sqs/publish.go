package sqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// throttlePause is how long a call that was throttled keeps its place among a batch's calls, which slows the rest down.
const throttlePause = 200 * time.Millisecond

var (
	errClosed     = fmt.Errorf("%w: the publisher is closed", transports.ErrUnavailable)
	errUnanswered = fmt.Errorf("%w: SQS's answer does not mention the message", transports.ErrUnavailable)
)

// call is the messages of one SendMessageBatch. An entry's id is the position of its message in the whole batch.
type call struct {
	topic   string
	entries []types.SendMessageBatchRequestEntry
	// positions holds those ids as numbers.
	positions []int
	bytes     int
}

// PublishBatch implements [transports.Transport], with calls of ten messages, sixteen at a time.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	if p.isClosed.Load() {
		return slices.Repeat([]error{errClosed}, len(messages))
	}
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		pastHalfway := outcomes.Halfway(ctx)
		calls := p.divide(messages, collector)
		for _, c := range calls {
			collector.Set(transports.ErrNotSent, c.positions...)
		}
		var calling errgroup.Group
		calling.SetLimit(maxCalls)
		for _, c := range calls {
			calling.Go(func() error {
				if !pastHalfway() {
					p.send(ctx, c, collector)
				}
				return nil
			})
		}
		_ = calling.Wait() // The outcomes are in the collector.
	})
}

// divide packs messages into calls, and rejects those that SQS would not take. SQS would fail the whole call over some of those.
func (p *Publisher) divide(messages []transports.Message, collector *outcomes.Collector) (calls []*call) {
	filling := map[string]*call{}
	for position, m := range messages {
		entry, size, err := encode(m, p.queues.isStandard)
		if err != nil {
			collector.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), position)
			continue
		}
		c := filling[m.Topic]
		if c == nil || len(c.entries) == maxEntries || c.bytes+size > maxBytes {
			c = &call{topic: m.Topic}
			filling[m.Topic], calls = c, append(calls, c)
		}
		entry.Id = aws.String(strconv.Itoa(position))
		c.entries, c.positions, c.bytes = append(c.entries, entry), append(c.positions, position), c.bytes+size
	}
	return calls
}

// send makes one call, and sets the outcome of each of its messages.
func (p *Publisher) send(ctx context.Context, c *call, collector *outcomes.Collector) {
	collector.Set(fmt.Errorf("%w: no answer before the deadline", transports.ErrUnavailable), c.positions...)
	outcomeOf, isThrottled := p.exchange(ctx, c), false
	for i, entry := range c.entries {
		outcome := outcomeOf(*entry.Id)
		collector.Set(outcome, c.positions[i])
		isThrottled = isThrottled || errors.Is(outcome, transports.ErrThrottled)
	}
	if isThrottled {
		retry.Sleep(ctx, throttlePause)
	}
}

// exchange makes the call, and returns a function that gives the outcome of an entry.
func (p *Publisher) exchange(ctx context.Context, c *call) (outcomeOf func(entryID string) error) {
	var answer *awssqs.SendMessageBatchOutput
	url, err := p.queues.urlOf(ctx, c.topic)
	if err == nil {
		answer, err = p.queues.client.SendMessageBatch(ctx, &awssqs.SendMessageBatchInput{QueueUrl: &url, Entries: c.entries})
	}
	if err != nil {
		return func(string) error { return classifyCall(err) }
	}
	answered := map[string]error{}
	for _, stored := range answer.Successful {
		answered[aws.ToString(stored.Id)] = nil
	}
	for _, failed := range answer.Failed {
		answered[aws.ToString(failed.Id)] = classifyEntry(failed)
	}
	return func(entryID string) error {
		if outcome, isAnswered := answered[entryID]; isAnswered {
			return outcome
		}
		return errUnanswered
	}
}
