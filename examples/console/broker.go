package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// broker keeps each topic in memory. Unlike Watermill's GoChannel it lets a consumer fall behind, and can tell by how much.
type broker struct {
	faults faults

	mu     sync.Mutex
	topics map[string][]*message.Message
}

func newBroker() *broker {
	return &broker{faults: faults{every: 60}, topics: map[string][]*message.Message{}}
}

func (*broker) Traits() transports.Traits { return transports.Traits{System: "memory"} }

func (*broker) Ping(context.Context) error { return nil }

// PublishBatch rejects an invoice now and then, and takes it when it is retried.
func (b *broker) PublishBatch(_ context.Context, messages []transports.Message) []error {
	b.mu.Lock()
	defer b.mu.Unlock()
	outcomes := make([]error, len(messages))
	for i, m := range messages {
		if m.Message.Metadata.Get(outbox.HeaderEventType) == "invoice.issued" && b.faults.strike(m.Message.UUID) {
			outcomes[i] = fmt.Errorf("%w: it is larger than the topic allows", transports.ErrRejected)
		} else {
			b.topics[m.Topic] = append(b.topics[m.Topic], m.Message.Copy())
		}
	}
	return outcomes
}

// from returns a topic's messages from a position on.
func (b *broker) from(topic string, position int64) []*message.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.topics[topic][position:]
}

// subscriber reads one topic, a message at a time.
type subscriber struct {
	broker   *broker
	position atomic.Int64
}

func (b *broker) newSubscriber() *subscriber { return &subscriber{broker: b} }

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for ctx.Err() == nil {
			if unread := s.broker.from(topic, s.position.Load()); len(unread) > 0 && offer(ctx, out, unread[0].Copy()) {
				s.position.Add(1)
			} else {
				pause(ctx, 20*time.Millisecond)
			}
		}
	}()
	return out, nil
}

// offer reports whether the message was acknowledged.
func offer(ctx context.Context, out chan<- *message.Message, msg *message.Message) bool {
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
	}
	select {
	case <-msg.Acked():
		return true
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	return false
}

// Lag implements [transports.LagReader].
func (s *subscriber) Lag(_ context.Context, _, topic string) (int64, error) { //nolint:unparam // The interface has it.
	return int64(len(s.broker.from(topic, s.position.Load()))), nil
}

func (*subscriber) Close() error { return nil }
