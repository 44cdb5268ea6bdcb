// Command deadlines cancels the shop's orders that were not paid in time. Each order has scheduled
// a payment.overdue event, which is sent unless a payment takes it back.
//
// It reads OUTBOX_DATABASE_URL, which is the order service's database, and OUTBOX_BROKER_URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

const consumer = "deadlines"

// Order is a row of the order service's table.
type Order struct {
	outbox.Recorder
	ID       uint   `json:"id"`
	Revision int    `json:"revision"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	Status   string `json:"status"`
}

type overdue struct {
	OrderID uint `json:"order_id"`
}

// cancel need not ask whether the order was paid: if it had been, this event would not have been sent.
func cancel(_ context.Context, tx *gorm.DB, event inbox.Event[overdue]) error {
	var order Order
	locking := tx.Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate})
	if err := locking.Take(&order, event.Payload.OrderID).Error; err != nil {
		return err
	}
	order.Revision++
	order.Status, order.Quantity = "cancelled", 0
	order.Record("order", "order.cancelled", &order)
	return tx.Save(&order).Error
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "deadlines:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	subscriber, err := brokers.OpenSubscriber(os.Getenv("OUTBOX_BROKER_URL"), transports.SubscriberConfig{Consumer: consumer})
	if err != nil {
		return fmt.Errorf("OUTBOX_BROKER_URL: %w", err)
	}
	defer subscriber.Close()
	db, err := gorm.Open(postgres.Open(os.Getenv("OUTBOX_DATABASE_URL")))
	if err != nil {
		return err
	}
	box, err := ormadapter.New(db, store.Config{})
	if err != nil {
		return err
	}
	in, inboxErr := box.Inbox(inbox.Config{Consumer: consumer})
	handle, handlerErr := inbox.ByType(inbox.On("payment.overdue", 1, cancel))
	if err := errors.Join(inboxErr, handlerErr, db.Use(box), box.Store().Migrate(ctx)); err != nil {
		return err
	}
	return in.Consume(ctx, subscriber, "deadline", handle)
}
