package inbox

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
)

var errSubscriberClosed = errors.New("outbox: the subscriber was closed")

// Consume handles a topic's messages until ctx ends, riding out database and broker
// outages. Then it waits for the handlers, whose context has ended too, and returns
// nil. A message that was cut short comes again and has used no attempt.
//
// Order per key is as good as the subscriber's: use this module's, whose Concurrency says how
// many handlers run at once. Consume leaves the subscriber open.
func (in *Inbox[Tx]) Consume(ctx context.Context, subscriber message.Subscriber, topic string, handle Handler[Tx]) error {
	messages, err := in.Subscriber(subscriber).Subscribe(ctx, topic)
	if err == nil {
		var handlers sync.WaitGroup
		for msg := range messages {
			handlers.Go(func() {
				if in.processMessage(msg, handle) == nil {
					msg.Ack()
				} else {
					msg.Nack()
				}
			})
		}
		handlers.Wait()
		err = errSubscriberClosed
	}
	return unlessStopped(ctx, err)
}

// unlessStopped returns nil if ctx has ended, since being stopped is no failure.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// Subscriber wraps a subscriber for a Watermill router that uses [Inbox.Middleware]. To
// the broker's messages it adds the parked ones that are due, and it prunes the records.
// What RabbitMQ redelivers is parked first, out of reach of the queue's delivery limit.
// Closing it closes the subscriber.
func (in *Inbox[Tx]) Subscriber(subscriber message.Subscriber) message.Subscriber {
	return &mergingSubscriber{consumer: in.consumer, broker: subscriber, subscriptions: delivery.NewSubscriptions()}
}

// mergingSubscriber offers the broker's messages and the inbox's parked ones on one channel.
type mergingSubscriber struct {
	consumer      *consumer
	broker        message.Subscriber
	subscriptions *delivery.Subscriptions
}

func (m *mergingSubscriber) Close() error {
	m.subscriptions.Close()
	return m.broker.Close()
}

func (m *mergingSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s, err := m.consumer.subscribe(ctx, m.broker, topic, 1)
	if err != nil {
		return nil, err
	}
	out, err := m.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		var answering sync.WaitGroup
		defer answering.Wait()
		s.run(ctx,
			func(ctx context.Context, msg *message.Message) { answering.Go(s.passOn(ctx, msg, out)) },
			func(parked *arrival) bool { return delivery.SendOnce(parked.context(), out, parked.newMessage()) })
	})
	if err != nil {
		s.unsubscribe()
	}
	return out, err
}

// passOn sends a copy of the broker's message to out. It returns a function that waits for the copy's ack
// or nack, and gives the broker's message the same.
func (s *subscription) passOn(ctx context.Context, msg *message.Message, out chan<- *message.Message) func() {
	lifetime, end := joinContexts(msg.Context(), ctx)
	passed := msg.Copy()
	passed.SetContext(s.arrivalOf(lifetime, msg).context())
	select {
	case out <- passed:
	case <-lifetime.Done():
	}
	return func() {
		defer end()
		if delivery.AwaitAck(lifetime, passed) {
			msg.Ack()
		} else {
			msg.Nack()
		}
	}
}

// joinContexts returns a context with the values of ctx, which also ends when any of the others does.
func joinContexts(ctx context.Context, others ...context.Context) (context.Context, context.CancelFunc) {
	ctx, end := context.WithCancel(ctx)
	unlinks := make([]func() bool, len(others))
	for i, other := range others {
		unlinks[i] = context.AfterFunc(other, end)
	}
	return ctx, func() {
		end()
		for _, unlink := range unlinks {
			unlink()
		}
	}
}
