package transports

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/transports/internal/outcomes"
)

// maxWrappedCalls is how many batches a wrapped publisher may be working on at once. A Publish call cannot be
// interrupted, so this bounds the goroutines and the memory that a hung publisher can hold.
const maxWrappedCalls = 8

// Wrap makes a transport of any Watermill publisher. It publishes one message at a time, which is far slower than the
// built-in transports.
//
// The outbox loses no event and keeps order only if a nil from the publisher means "stored, after the messages before
// it". With their default settings, Watermill's Kafka and AMQP publishers do not mean that: use this module's
// transports for those brokers. Watermill's GoChannel stores nothing, and keeps order only with
// BlockPublishUntilSubscriberAck.
//
// The publisher's errors may wrap [ErrRejected] and the other errors of this package. Any other error spends one of the
// event's limited attempts, but only while other events get through, since it could otherwise be an outage.
func Wrap(publisher message.Publisher) Publisher {
	return &wrapper{Publisher: publisher, slots: make(chan struct{}, maxWrappedCalls), stuck: map[string]int{}}
}

type wrapper struct {
	message.Publisher
	// slots is a semaphore with room for maxWrappedCalls batches.
	slots chan struct{}

	mu sync.Mutex
	// stuck counts, by topic, the Publish calls that are still running after their batch's deadline.
	stuck map[string]int
}

func (*wrapper) Traits() Traits { return Traits{System: "watermill", KeepsOrder: true} }

func (*wrapper) Ping(context.Context) error { return errors.ErrUnsupported }

// PublishBatch publishes the messages one by one. After a failure it skips the later messages of that key, which keeps order.
func (w *wrapper) PublishBatch(ctx context.Context, messages []Message) []error {
	return outcomes.Collect(ctx, len(messages), ErrUnavailable, func(collector *outcomes.Collector) {
		select {
		case w.slots <- struct{}{}:
			defer func() { <-w.slots }()
		case <-ctx.Done():
			return
		}
		for i := range messages {
			collector.Set(ErrNotSent, i)
		}
		timedOut := fmt.Errorf("%w: the publisher did not return before the deadline", ErrUnavailable)
		pastHalfway := outcomes.Halfway(ctx)
		failed := map[[2]string]bool{}
		for i, m := range messages {
			topicAndKey := [2]string{m.Topic, m.Key}
			if failed[topicAndKey] {
				continue
			}
			msg := m.Message.Copy()
			msg.SetContext(context.WithoutCancel(m.Message.Context()))
			collector.Set(timedOut, i) // PublishBatch returns this error for the message if the deadline comes during the call.
			err := w.publish(ctx, m.Topic, msg)
			collector.Set(err, i)
			failed[topicAndKey] = err != nil
			if pastHalfway() {
				return
			}
		}
	})
}

// publish makes one Publish call. It refuses the topic while an earlier call to it is stuck, so that a topic that hangs
// does not use up the slots of the others.
//
// If ctx ends during the call, the message's context is cancelled too. After the call the message's context is left
// alive, because an in-process publisher hands that same context on to its subscribers.
func (w *wrapper) publish(ctx context.Context, topic string, msg *message.Message) error {
	if w.isStuck(topic) {
		return fmt.Errorf("%w: an earlier Publish to it has not returned", ErrTopicRefused)
	}
	messageCtx, cancel := context.WithCancel(msg.Context())
	stopWatching := context.AfterFunc(ctx, func() {
		w.addStuck(topic, 1)
		cancel()
	})
	msg.SetContext(messageCtx)
	err := w.Publish(topic, msg)
	if returnedInTime := stopWatching(); !returnedInTime {
		w.addStuck(topic, -1)
	}
	return err
}

func (w *wrapper) isStuck(topic string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stuck[topic] > 0
}

func (w *wrapper) addStuck(topic string, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stuck[topic] += change
	if w.stuck[topic] == 0 {
		delete(w.stuck, topic)
	}
}
