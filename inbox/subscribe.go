package inbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// Consume handles a topic's messages until ctx ends, riding out database and broker
// outages. Then it waits for the handlers, whose context has ended too, and returns
// nil. A message that was cut short comes again and has used no attempt.
//
// Order per key is as good as the subscriber's: use this module's. Consume leaves it open.
func (in *Inbox[Tx]) Consume(ctx context.Context, subscriber message.Subscriber, topic string, handle Handler[Tx]) error {
	messages, err := in.Subscriber(subscriber).Subscribe(ctx, topic)
	if err == nil {
		var handlers sync.WaitGroup
		for msg := range messages {
			handlers.Go(func() {
				if in.process(msg, handle) == nil {
					msg.Ack()
				} else {
					msg.Nack()
				}
			})
		}
		handlers.Wait()
		err = errors.New("outbox: the subscriber was closed")
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Being stopped is no failure.
	}
	return err
}

// Subscriber wraps a subscriber for a Watermill router that uses [Inbox.Middleware]. To
// the broker's messages it adds the parked ones that are due, and it prunes the records.
// What RabbitMQ redelivers is parked first, out of reach of the queue's delivery limit.
// Closing it closes the subscriber.
func (in *Inbox[Tx]) Subscriber(subscriber message.Subscriber) message.Subscriber {
	return &mergingSubscriber[Tx]{inbox: in, broker: subscriber, subscriptions: delivery.NewSubscriptions()}
}

// mergingSubscriber offers the broker's messages and the inbox's parked ones on one channel.
type mergingSubscriber[Tx any] struct {
	inbox         *Inbox[Tx]
	broker        message.Subscriber
	subscriptions *delivery.Subscriptions
}

func (m *mergingSubscriber[Tx]) Close() error {
	m.subscriptions.Close()
	return m.broker.Close()
}

func (m *mergingSubscriber[Tx]) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in := m.inbox
	if topic == "" || retry.Sanitize(topic) != topic {
		return nil, fmt.Errorf("outbox: the topic %q must be 1 to 1024 bytes of UTF-8 without NUL", topic)
	}
	if err := in.store.CheckSchema(ctx); err != nil {
		return nil, err
	}
	in.pool.Advise(ctx, in.config.Logger)
	ctx, unsubscribe := context.WithCancel(ctx)
	live, err := m.broker.Subscribe(ctx, topic)
	if err != nil {
		unsubscribe()
		return nil, err
	}
	out, err := m.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		defer unsubscribe()
		var background sync.WaitGroup
		defer background.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		background.Go(func() { in.offerParked(ctx, topic, out) })
		background.Go(func() { in.pruneRegularly(ctx) })
		for {
			var msg *message.Message
			select {
			case msg = <-live:
			case <-ctx.Done():
			}
			if msg == nil {
				return
			}
			arrived := driver.Message{
				MessageRef: refOf(topic, msg.UUID, msg.Metadata[outbox.HeaderAggregateID]),
				UUID:       msg.UUID, Headers: msg.Metadata, Payload: msg.Payload,
			}
			if delivery.IsRedelivery(msg.Context()) {
				// This is not done in the background, since a key's messages must be parked in the order of arrival.
				in.parkRedelivery(ctx, msg, arrived)
			} else {
				background.Go(in.passOn(ctx, msg, arrived, out))
			}
		}
	})
	if err != nil {
		unsubscribe()
	}
	return out, err
}

// passOn sends a copy of the broker's message to out. It returns a function that waits for the copy's ack
// or nack, and gives the broker's message the same.
func (in *Inbox[Tx]) passOn(
	ctx context.Context, msg *message.Message, arrived driver.Message, out chan<- *message.Message,
) func() {
	lifetime, end := context.WithCancel(msg.Context())
	unlink := context.AfterFunc(ctx, end)
	passed := msg.Copy()
	passed.SetContext(in.withArrival(lifetime, arrived, false))
	select {
	case out <- passed:
	case <-lifetime.Done():
	}
	return func() {
		defer end()
		defer unlink()
		if delivery.AwaitAck(lifetime, passed) {
			msg.Ack()
		} else {
			msg.Nack()
		}
	}
}

// offerParked polls for a topic's parked messages that are due, and sends them to out one at a time.
func (in *Inbox[Tx]) offerParked(ctx context.Context, topic string, out chan<- *message.Message) {
	for failures, pause := 0, min(in.config.PollInterval, redeliveryHeadStart); retry.Sleep(ctx, pause); {
		keys, err := withTimeout(ctx, func(ctx context.Context) ([]uuid.UUID, error) { return in.tables.DueKeys(ctx, topic) })
		anyMoved := false
		for i := 0; i < len(keys) && err == nil; i++ {
			var moved bool
			moved, err = in.offerKey(ctx, topic, keys[i], out)
			anyMoved = anyMoved || moved
		}
		switch {
		case err != nil:
			if ctx.Err() == nil {
				in.databaseLog.Failed(err)
			}
			failures++
			pause = retry.OutageDelay(failures)
		case anyMoved:
			failures, pause = 0, min(in.config.PollInterval, 10*time.Millisecond)
		default:
			failures, pause = 0, in.config.PollInterval
		}
	}
}

// offerKey sends a key's parked messages to out, in order, and waits for each to be handled. It stops after a
// hundred, so that a long queue does not starve other keys. It reports that the key has not moved if a
// message was nacked, or is in another process's hands.
func (in *Inbox[Tx]) offerKey(
	ctx context.Context, topic string, key uuid.UUID, out chan<- *message.Message,
) (moved bool, _ error) {
	const turn = 100
	var last uuid.UUID
	for range turn {
		parked, err := withTimeout(ctx, func(ctx context.Context) (*driver.Message, error) {
			return in.tables.Next(ctx, topic, key)
		})
		if err != nil || parked == nil || parked.ID == last {
			return parked == nil, err
		}
		msg := message.NewMessage(parked.UUID, parked.Payload)
		maps.Copy(msg.Metadata, parked.Headers)
		last = parked.ID
		if !delivery.SendOnce(in.withArrival(ctx, *parked, true), out, msg) {
			return false, nil
		}
	}
	return true, nil
}

func (in *Inbox[Tx]) pruneRegularly(ctx context.Context) {
	for retry.Sleep(ctx, min(in.config.Retention/4, time.Minute)) {
		if _, err := in.Prune(ctx); err == nil {
			in.pruneLog.Recovered()
		} else if ctx.Err() == nil {
			in.pruneLog.Failed(err)
		}
	}
}

func withTimeout[T any](ctx context.Context, storeCall func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}
