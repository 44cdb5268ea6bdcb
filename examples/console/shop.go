package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/store"
)

var items = []string{"kettle", "teapot", "toaster", "lamp", "blanket"}

// takeOrders writes a few orders a second, in waves, until ctx ends.
func takeOrders(ctx context.Context, db *sql.DB, events *store.Store) error {
	for number := 1; ; number++ {
		if err := takeOrder(ctx, db, events, number); err != nil {
			return errors.Join(ctx.Err(), err)
		}
		const waveLength = 20
		pause(ctx, time.Duration(300+220*math.Sin(float64(number)/waveLength))*time.Millisecond)
	}
}

func takeOrder(ctx context.Context, db *sql.DB, events *store.Store, number int) error {
	order := fmt.Sprint("order-", 1000+number)
	event := func(topic, eventType string) outbox.Event {
		return outbox.Event{
			AggregateType: "order", AggregateID: order, Topic: topic, Type: eventType, Headers: map[string]string{"shop": "web"},
			Payload: fmt.Appendf(nil, `{"order": %q, "item": %q, "cents": %d}`,
				order, items[number%len(items)], 990+number%7*500),
		}
	}
	all := []outbox.Event{event("order", "order.placed"), event("order", "order.paid"), event("payment", "payment.captured")}
	if number%4 == 1 {
		reminder := event("order", "order.review_due")
		reminder.Schedule = outbox.Schedule{After: 10 * time.Minute, Name: "review-" + order}
		all = append(all, reminder, event("invoice", "invoice.issued"), event("invoice", "invoice.sent"))
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It does nothing after the commit.
	if err := events.EnqueueSQL(ctx, tx, all...); err != nil {
		return err
	}
	return tx.Commit()
}

// keepInventory gives up on an order now and then. It succeeds when that one is retried.
func keepInventory(ctx context.Context, events *store.Store, b *broker, logger *slog.Logger) error {
	in, err := inbox.NewWithoutTx(events, inbox.Config{Consumer: "inventory", Logger: logger})
	if err != nil {
		return err
	}
	faults := faults{every: 150}
	return in.Consume(ctx, b.newSubscriber(), "order", func(_ context.Context, _ inbox.NoTx, msg *message.Message) error {
		if msg.Metadata.Get(outbox.HeaderEventType) == "order.placed" && faults.strike(msg.UUID) {
			return inbox.Permanent(errors.New("reserve stock: the warehouse does not know this item"))
		}
		return nil
	})
}

// sendMail takes longer over each payment than the shop does, so it falls behind.
func sendMail(ctx context.Context, events *store.Store, b *broker, logger *slog.Logger) error {
	in, err := inbox.NewWithoutTx(events, inbox.Config{Consumer: "mailer", Logger: logger})
	if err != nil {
		return err
	}
	return in.Consume(ctx, b.newSubscriber(), "payment", func(ctx context.Context, _ inbox.NoTx, _ *message.Message) error {
		pause(ctx, 1500*time.Millisecond)
		return ctx.Err()
	})
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}

// faults picks the second event and then one in so many, each only the first time that it is seen.
type faults struct {
	every int

	mu     sync.Mutex
	count  int
	struck map[string]bool
}

func (f *faults) strike(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.struck == nil {
		f.struck = map[string]bool{}
	}
	if f.struck[id] {
		return false
	}
	f.count++
	if f.count%f.every == 2 {
		f.struck[id] = true
	}
	return f.struck[id]
}
