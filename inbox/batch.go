package inbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/settings"
)

// A batch is tried whole, and split when it fails. Say that it is a1 b1 a2 b2, and that the handler fails on b1:
//
//	a1 b1 a2 b2   fails, and is rolled back
//	a1 b1         fails
//	a1            commits
//	b1            fails alone, so it is parked with the error
//	a2 b2         is not taken, since b2's key is now held: b2 is parked behind b1, and a2 commits
//
// The halves run one after the other, which keeps each key's order.

// Defaults and limits for the fields of [BatchConfig].
const (
	DefaultBatchSize = 100
	DefaultBatchWait = 10 * time.Millisecond
	MaxBatchSize     = 1000
)

// BatchConfig says how [Inbox.ConsumeBatches] forms batches. The zero value is ready to use.
type BatchConfig struct {
	// Size is the most messages in a batch, up to [MaxBatchSize].
	Size int
	// Wait is how long a message waits for others to fill its batch.
	Wait time.Duration
}

// BatchHandler applies one or more messages in a transaction. They come in the broker's order, so a key's
// are in order, and none is a duplicate. It is otherwise like a [Handler].
//
// After an error the batch is rolled back and its halves are tried, until the messages that fail by
// themselves are found. Only those spend an attempt, and they are later retried in batches of one.
type BatchHandler[Tx any] func(ctx context.Context, tx Tx, messages []*message.Message) error

// ConsumeBatches is [Inbox.Consume] for a handler that takes many messages in one transaction, which is many times
// faster for cheap handlers. The subscriber's Concurrency is how many batches, of different keys, run at once.
//
// Only this module's subscribers read ahead to fill a batch. With any other, a batch has what that has in hand.
func (in *Inbox[Tx]) ConsumeBatches(
	ctx context.Context, subscriber message.Subscriber, topic string, config BatchConfig, handle BatchHandler[Tx],
) error {
	batching := delivery.Batching{Size: cmp.Or(config.Size, DefaultBatchSize), Wait: cmp.Or(config.Wait, DefaultBatchWait)}
	err := cmp.Or(
		settings.Within("BatchConfig.Size", batching.Size, 1, MaxBatchSize),
		settings.AtLeast("BatchConfig.Wait", batching.Wait, 0))
	if err != nil {
		return err
	}
	if batching.Size == 1 {
		return in.Consume(ctx, subscriber, topic, func(ctx context.Context, tx Tx, msg *message.Message) error {
			return handle(ctx, tx, []*message.Message{msg})
		})
	}
	s, err := in.subscribe(ctx, subscriber, topic, batching.Size)
	if err == nil {
		in.runBatches(ctx, s, batching, handle)
		err = errSubscriberClosed
	}
	return unlessStopped(ctx, err)
}

func (in *Inbox[Tx]) runBatches(ctx context.Context, s *subscription, batching delivery.Batching, handle BatchHandler[Tx]) {
	if !s.terms.Accepted {
		batching.Wait = 0 // The subscriber may send nothing more until it has an ack.
	}
	slots := s.terms.Slots
	if slots == nil {
		slots = make(delivery.Slots, 1)
	}
	var handling sync.WaitGroup
	defer handling.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	queue := delivery.NewKeyedQueue(slots, batching, func(batch []delivery.Item) bool {
		lifetimes := make([]context.Context, len(batch))
		for i, item := range batch {
			lifetimes[i] = item.Ctx
		}
		lifetime, end := joinContexts(ctx, slices.Compact(lifetimes)...)
		defer end()
		arrivals := make([]*arrival, len(batch))
		for i, item := range batch {
			arrivals[i] = s.arrivalOf(lifetime, item.Message)
		}
		return in.processBatch(withoutRepeats(arrivals), handle) == nil
	})
	handling.Go(func() { queue.Run(ctx) })
	s.run(ctx,
		func(_ context.Context, msg *message.Message) {
			if s.terms.Accepted { // Other subscribers give each message a context of its own, and do not read ahead.
				queue.DropWhenTakenBack(msg.Context())
			}
			queue.Add(delivery.Item{Ctx: msg.Context(), Message: msg, Finish: func(handled bool) {
				if handled {
					msg.Ack()
				}
			}})
		},
		func(parked *arrival) bool { return in.processBatch([]*arrival{parked}, handle) == nil })
}

// withoutRepeats keeps the first copy of each message.
func withoutRepeats(arrivals []*arrival) []*arrival {
	seen := make(map[uuid.UUID]bool, len(arrivals))
	return slices.DeleteFunc(arrivals, func(a *arrival) bool {
		isRepeat := seen[a.ID]
		seen[a.ID] = true
		return isRepeat
	})
}

// processBatch returns nil once the broker may forget all the messages, which share one lifetime.
func (in *Inbox[Tx]) processBatch(arrivals []*arrival, handle BatchHandler[Tx]) (err error) {
	if len(arrivals) == 0 {
		return nil
	}
	s, lifetime := arrivals[0].subscription, arrivals[0].lifetime
	bound := func(ctx context.Context, tx Tx) error {
		messages := make([]*message.Message, len(arrivals))
		for i, a := range arrivals {
			messages[i] = a.newMessage()
			messages[i].SetContext(ctx)
		}
		return handle(ctx, tx, messages)
	}
	if len(arrivals) == 1 {
		return in.process(lifetime, arrivals[0], bound)
	}
	s.activity.begin(arrivals)
	defer func() { s.end(lifetime, arrivals, err) }()
	reached, err := in.tryInTurn(lifetime, arrivals, bound)
	switch {
	case err == nil && reached == notTaken:
		takeable, err := s.setAsideUntakeable(arrivals)
		if err != nil {
			return err
		}
		if len(takeable) < len(arrivals) {
			return in.processBatch(takeable, handle)
		}
	case err == nil, reached == notTaken, isOutage(err), lifetime.Err() != nil:
		return err
	}
	// The handler has failed, or some message could not be taken and it is not known which. Halving finds it.
	half := len(arrivals) / 2
	if err := in.processBatch(arrivals[:half], handle); err != nil {
		return err
	}
	return in.processBatch(arrivals[half:], handle)
}

// setAsideUntakeable drops a batch's duplicates, parks the messages whose keys are held, and returns the rest.
func (s *subscription) setAsideUntakeable(arrivals []*arrival) (takeable []*arrival, _ error) {
	standings, err := withTimeout(arrivals[0].lifetime, func(ctx context.Context) ([]driver.Standing, error) {
		return s.tables.Standings(ctx, refsOf(arrivals))
	})
	if err != nil {
		return nil, err
	}
	for i, a := range arrivals {
		switch {
		case standings[i].IsRecorded:
		case standings[i].IsHeld:
			if err := s.park(a, nil); err != nil {
				return nil, err
			}
		default:
			takeable = append(takeable, a)
		}
	}
	return takeable, nil
}
