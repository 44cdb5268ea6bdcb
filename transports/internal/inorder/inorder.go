// Package inorder implements Watermill's Publish on top of a transport's PublishBatch, for programs that publish
// straight to a broker and not through the outbox.
package inorder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

const (
	batchTimeout = 30 * time.Second
	maxBatch     = 1000
)

// Publish sends messages to a topic in batches, so that those with the same aggregate id header are stored in order. It
// stops at the first batch that has a failure and returns that failure; other messages may have been stored by then. A
// batch ends with the context of its first message, or after 30 seconds.
func Publish(transport transports.Transport, topic string, messages []*message.Message) error {
	keepsOrder := transport.Traits().KeepsOrder
	for len(messages) > 0 {
		batch := nextBatch(topic, messages, keepsOrder)
		ctx, cancel := context.WithTimeout(messages[0].Context(), batchTimeout)
		outcomes := transport.PublishBatch(ctx, batch)
		cancel()
		if err := firstFailure(batch, outcomes); err != nil {
			return err
		}
		messages = messages[len(batch):]
	}
	return nil
}

// nextBatch returns the leading messages that can be sent together. Unless the transport keeps order within a batch,
// the batch ends before the first repeated key: the keys a, b, a, c are sent as (a, b) and then (a, c).
func nextBatch(topic string, messages []*message.Message, keepsOrder bool) (batch []transports.Message) {
	inBatch := map[string]bool{}
	for _, msg := range messages[:min(len(messages), maxBatch)] {
		key := msg.Metadata.Get(outbox.HeaderAggregateID)
		if inBatch[key] && !keepsOrder {
			break
		}
		inBatch[key] = true
		batch = append(batch, transports.Message{Topic: topic, Key: key, Message: msg})
	}
	return batch
}

// firstFailure returns the first failure of a batch, or nil. It returns a [transports.ErrNotSent] only if there is no
// other kind, since a message is usually skipped because an earlier one failed, and the earlier failure names the
// cause.
func firstFailure(batch []transports.Message, outcomes []error) (failure error) {
	for i, outcome := range outcomes {
		if outcome != nil && (failure == nil || errors.Is(failure, transports.ErrNotSent)) {
			failure = fmt.Errorf("publish message %q: %w", batch[i].Message.UUID, outcome)
		}
	}
	return failure
}
