// Command orders is a shop's order service, with simulated customers who place, amend and
// sometimes pay for orders until it is stopped. It never meets a broker: `outbox relay` publishes its events.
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
	payWithin := flag.Duration("pay-within", time.Minute, "how long an order may stay unpaid")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *customers, *pause, *payWithin)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, customers uint, pause, payWithin time.Duration) error {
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
	for seed := range uint64(customers) {
		c := customer{db, box, rand.New(rand.NewPCG(seed, 0)), pause, payWithin} //nolint:gosec // A simulation.
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = c.shop(ctx)
			}
			return err
		})
	}
	return group.Wait()
}

type customer struct {
	db               *gorm.DB
	box              *ormadapter.Outbox
	random           *rand.Rand
	pause, payWithin time.Duration
}

// shop places an order and amends it about ten times. Then it pays, or one time in three walks away.
func (c customer) shop(ctx context.Context) error {
	items := []string{"kettle", "teapot", "cup"}
	order := Place(items[c.random.IntN(len(items))], 1+c.random.IntN(9))
	order.SetDeadline(c.payWithin)
	if err := c.db.Create(order).Error; err != nil {
		return err
	}
	for c.think(ctx) && c.random.IntN(10) > 0 {
		order.Amend(1 + c.random.IntN(9))
		// If the order has been cancelled meanwhile, no row is written, and so no event is sent.
		if result := c.db.Model(order).Where("status = 'open'").Updates(order); result.RowsAffected == 0 {
			return result.Error
		}
	}
	if c.random.IntN(3) == 0 {
		return nil
	}
	return order.Pay(c.db, c.box)
}

// think returns false if ctx ends first.
func (c customer) think(ctx context.Context) bool {
	select {
	case <-time.After(c.pause):
		return true
	case <-ctx.Done():
		return false
	}
}
