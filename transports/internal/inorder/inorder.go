// Package inorder builds Watermill's Publish on a transport's batch method.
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

// Publish sends messages in order per aggregate id header, and stops at the first
// batch with a failure. It honours the context of each batch's first message.
func Publish(transport transports.Transport, topic string, messages []*message.Message) error {
	keepsOrder := transport.Traits().KeepsOrder
	for len(messages) > 0 {
		var batch []transports.Message
		inBatch := map[string]bool{}
		for _, msg := range messages[:min(len(messages), maxBatch)] {
			key := msg.Metadata.Get(outbox.HeaderAggregateID)
			if inBatch[key] && !keepsOrder {
				break
			}
			inBatch[key] = true
			batch = append(batch, transports.Message{Topic: topic, Key: key, Message: msg})
		}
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

// firstFailure prefers a cause to the messages that were skipped because of it.
func firstFailure(batch []transports.Message, outcomes []error) (failure error) {
	for i, outcome := range outcomes {
		if outcome != nil && (failure == nil || errors.Is(failure, transports.ErrNotSent)) {
			failure = fmt.Errorf("publish message %q: %w", batch[i].Message.UUID, outcome)
		}
	}
	return failure
}
