// Command orders is a shop's order service, with simulated customers who place and amend
// orders until it is stopped. It never meets a broker: `outbox relay` publishes its events.
//
// It reads OUTBOX_DATABASE_URL.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func main() {
	customers := flag.Uint("customers", 4, "how many customers shop at once")
	pause := flag.Duration("pause", time.Second, "how long each thinks between changes")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *customers, *pause)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, customers uint, pause time.Duration) error {
	db, err := gorm.Open(postgres.Open(os.Getenv("OUTBOX_DATABASE_URL")))
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	pool.SetMaxIdleConns(32) // With the default of two, customers who shop at once would keep opening new connections.
	box, err := ormadapter.New(db, store.Config{})
	if err != nil {
		return err
	}
	if err := errors.Join(db.Use(box), db.AutoMigrate(&Order{}), box.Store().Migrate(ctx)); err != nil {
		return err
	}
	fmt.Println("Taking orders; Ctrl-C stops.")
	group, ctx := errgroup.WithContext(ctx)
	for customer := range uint64(customers) {
		group.Go(func() error { return shop(ctx, db, rand.New(rand.NewPCG(customer, 0)), pause) }) //nolint:gosec // A simulation.
	}
	return group.Wait()
}

// shop is a customer who changes their mind about twenty times per order.
func shop(ctx context.Context, db *gorm.DB, random *rand.Rand, pause time.Duration) error {
	items := []string{"kettle", "teapot", "cup"}
	var order *Order
	for {
		quantity := 1 + random.IntN(9)
		if order == nil || random.IntN(20) == 0 {
			order = Place(items[random.IntN(len(items))], quantity)
		} else {
			order.Amend(quantity)
		}
		if err := db.Save(order).Error; err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}
