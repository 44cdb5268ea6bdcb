// Command orders is a small GORM service with an outbox. It creates and pays orders, and shows their events arriving.
//
// It uses a throw-away SQLite file, or the database in OUTBOX_DATABASE_URL, and an in-process broker,
// or the one in OUTBOX_BROKER_URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, os.Getenv("OUTBOX_DATABASE_URL"), os.Getenv("OUTBOX_BROKER_URL"))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, databaseURL, brokerURL string) error {
	broker, err := openBroker(ctx, brokerURL)
	if err != nil {
		return err
	}
	defer broker.Close()

	db, closeDatabase, err := openDatabase(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer closeDatabase()
	fmt.Fprintf(out, "Writing orders to %s:\n", db.Name())

	// The example has an outbox of its own, so that its relay does not take the events of a service in the same database.
	box, err := ormadapter.New(db, store.Config{TablePrefix: "example_outbox_"})
	if err != nil {
		return err
	}
	if err := errors.Join(db.Use(box), db.AutoMigrate(&Order{}), box.Store().Migrate(ctx)); err != nil {
		return err
	}
	// Each run has its own topic prefix, so that on a real broker it does not read an earlier run's messages.
	prefix := fmt.Sprintf("example-%d.", time.Now().UnixMilli())
	relay, err := forwarder.New(box.Store(), broker, forwarder.Config{TopicPrefix: prefix})
	if err != nil {
		return err
	}

	ctx, finish := context.WithTimeout(ctx, time.Minute)
	defer finish()
	committed, err := placeOrders(ctx, out, &Orders{db: db})
	if err != nil {
		return err
	}
	messages, err := broker.subscribe(ctx, prefix+"order")
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return relay.Run(ctx) })
	group.Go(func() error {
		defer finish()
		fmt.Fprintf(out, "\nEvents arriving through %s:\n", broker.name)
		return receive(ctx, out, messages, committed)
	})
	return group.Wait()
}

// placeOrders creates three orders and tries to pay each. It returns the types of the committed events, by order id.
func placeOrders(ctx context.Context, out io.Writer, orders *Orders) (map[string][]string, error) {
	const cardLimit = 100_00
	charge := func(cents int) error {
		if cents > cardLimit {
			return errCardDeclined
		}
		return nil
	}
	committed := map[string][]string{}
	wishes := []Order{{Item: "kettle", Cents: 39_00}, {Item: "piano", Cents: 4200_00}, {Item: "teapot", Cents: 24_50}}
	for _, wish := range wishes {
		order, err := orders.Create(ctx, wish.Item, wish.Cents)
		if err != nil {
			return nil, err
		}
		id := fmt.Sprint(order.ID)
		switch err := orders.Pay(ctx, order.ID, charge); {
		case err == nil:
			committed[id] = []string{"order.created", "order.paid"}
			fmt.Fprintf(out, "  order %s (%s): created and paid\n", id, order.Item)
		case errors.Is(err, errCardDeclined):
			committed[id] = []string{"order.created"}
			fmt.Fprintf(out, "  order %s (%s): created; its payment and order.paid event were rolled back, as %v\n",
				id, order.Item, err)
		default:
			return nil, err
		}
	}
	return committed, nil
}

// receive prints events until all have come, and checks each against what was committed.
func receive(ctx context.Context, out io.Writer, messages <-chan *message.Message, expected map[string][]string) error {
	seen := map[string]bool{}
	for len(expected) > 0 {
		var msg *message.Message
		select {
		case msg = <-messages:
		case <-ctx.Done():
		}
		if msg == nil {
			return fmt.Errorf("stopped with the events of %d orders still to come", len(expected))
		}
		msg.Ack()
		if seen[msg.UUID] {
			continue // Delivery is at least once, so a message may come again.
		}
		seen[msg.UUID] = true
		id, eventType := msg.Metadata.Get(outbox.HeaderAggregateID), msg.Metadata.Get(outbox.HeaderEventType)
		fmt.Fprintf(out, "  order %s  %-13s  %s\n", id, eventType, msg.Payload)
		if len(expected[id]) == 0 || expected[id][0] != eventType {
			return fmt.Errorf("got %s for order %s while expecting %v", eventType, id, expected[id])
		}
		expected[id] = expected[id][1:]
		if len(expected[id]) == 0 {
			delete(expected, id)
		}
	}
	fmt.Fprintf(out, "\nAll %d committed events arrived, in order for each order.\n", len(seen))
	return nil
}
