// Command inventory reserves stock for the order service's events, each exactly once. Run
// as many as you like.
//
// It reads INVENTORY_DATABASE_URL and OUTBOX_BROKER_URL, which may name Kafka, RabbitMQ or Redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/sony/gobreaker"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

const consumer = "inventory"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "inventory:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	subscriber, err := brokers.OpenSubscriber(os.Getenv("OUTBOX_BROKER_URL"), transports.SubscriberConfig{Consumer: consumer})
	if err != nil {
		return fmt.Errorf("OUTBOX_BROKER_URL: %w", err)
	}
	defer subscriber.Close()
	in, err := openInbox(ctx)
	if err != nil {
		return err
	}
	handle, err := inbox.ByType(
		inbox.On("order.placed", 1, reserve), inbox.On("order.amended", 1, reserve), inbox.On("order.cancelled", 1, reserve))
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NewSlogLogger(slog.Default()))
	if err != nil {
		return err
	}
	router.AddMiddleware(
		// The throttle comes before the inbox, so that no transaction is open while a message waits.
		middleware.NewThrottle(2000, time.Second).Middleware,
		in.Middleware,
		// The circuit breaker comes after the inbox, to see the handler's errors. While the breaker is
		// open, the inbox does not count its refusals towards a message's limit of failed attempts.
		middleware.NewCircuitBreaker(gobreaker.Settings{Timeout: 5 * time.Second}).Middleware,
	)
	router.AddConsumerHandler(consumer, "order", in.Subscriber(subscriber), in.HandlerFunc(handle))
	return router.Run(ctx)
}

func openInbox(ctx context.Context) (*inbox.Inbox[*gorm.DB], error) {
	db, err := gorm.Open(postgres.Open(os.Getenv("INVENTORY_DATABASE_URL")))
	if err != nil {
		return nil, err
	}
	box, err := ormadapter.New(db, store.Config{})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(db.Use(box), db.AutoMigrate(&Movement{}), box.Store().Migrate(ctx)); err != nil {
		return nil, err
	}
	return box.Inbox(inbox.Config{Consumer: consumer})
}
