package transports

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/transports/internal/outcomes"
)

// maxWrappedCalls bounds the Publish calls that can be left hanging, and their memory.
const maxWrappedCalls = 8

// Wrap makes a transport of any Watermill publisher. It publishes one message at a
// time, which is far slower than the built-in transports.
//
// The outbox's promises hold only as far as the publisher's nil means "stored, after
// the messages before it". The stock Kafka and AMQP publishers' defaults do not
// mean that: use this module's transports for those brokers. Watermill's GoChannel
// stores nothing, and keeps order only with BlockPublishUntilSubscriberAck.
//
// The publisher's errors may wrap this package's outcomes. Any other error counts
// against an event only while other events get through.
func Wrap(publisher message.Publisher) Publisher {
	return &wrapper{Publisher: publisher, calls: make(chan struct{}, maxWrappedCalls), stuck: map[string]int{}}
}

type wrapper struct {
	message.Publisher
	calls chan struct{}

	mu sync.Mutex
	// stuck counts, by topic, the calls that have outlasted their deadline.
	stuck map[string]int
}

func (*wrapper) Traits() Traits { return Traits{System: "watermill", KeepsOrder: true} }

func (*wrapper) Ping(context.Context) error { return errors.ErrUnsupported }

func (w *wrapper) PublishBatch(ctx context.Context, messages []Message) []error {
	return outcomes.Collect(ctx, len(messages), ErrUnavailable, func(sheet *outcomes.Sheet) {
		select {
		case w.calls <- struct{}{}:
			defer func() { <-w.calls }()
		case <-ctx.Done():
			return
		}
		for i := range messages {
			sheet.Set(ErrNotSent, i)
		}
		waiting := fmt.Errorf("%w: the publisher did not return before the deadline", ErrUnavailable)
		late := outcomes.Halfway(ctx)
		failed := map[[2]string]bool{}
		for i, m := range messages {
			key := [2]string{m.Topic, m.Key}
			if failed[key] {
				continue
			}
			msg := m.Message.Copy()
			msg.SetContext(context.WithoutCancel(m.Message.Context()))
			sheet.Set(waiting, i)
			err := w.publish(ctx, m.Topic, msg)
			sheet.Set(err, i)
			failed[key] = err != nil
			if late() {
				return
			}
		}
	})
}

// publish ends the message's context with the batch's, but only during the call:
// an in-process publisher hands the same context on to its subscribers.
func (w *wrapper) publish(ctx context.Context, topic string, msg *message.Message) error {
	if w.countStuck(topic, 0) > 0 {
		return fmt.Errorf("%w: an earlier Publish to it has not returned", ErrTopicRefused)
	}
	call, cancel := context.WithCancel(msg.Context())
	inTime := context.AfterFunc(ctx, func() {
		w.countStuck(topic, 1)
		cancel()
	})
	msg.SetContext(call)
	err := w.Publish(topic, msg)
	if !inTime() {
		w.countStuck(topic, -1)
	}
	return err
}

func (w *wrapper) countStuck(topic string, change int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	count := w.stuck[topic] + change
	if w.stuck[topic] = count; count == 0 {
		delete(w.stuck, topic)
	}
	return count
}
