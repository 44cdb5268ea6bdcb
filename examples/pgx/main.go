// Command pgx makes two deposits with pgx alone, and forwards their events to Redis. It
// links neither GORM nor another broker's client.
//
// It reads OUTBOX_DATABASE_URL and OUTBOX_BROKER_URL, and runs until it is stopped.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports/redisstreams"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "pgx:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	broker, err := redisstreams.Open(os.Getenv("OUTBOX_BROKER_URL"))
	if err != nil {
		return fmt.Errorf("OUTBOX_BROKER_URL: %w", err)
	}
	defer broker.Close()
	pool, err := pgxpool.New(ctx, os.Getenv("OUTBOX_DATABASE_URL"))
	if err != nil {
		return fmt.Errorf("OUTBOX_DATABASE_URL: %w", err)
	}
	defer pool.Close()
	events, err := store.New(pool, store.Config{})
	if err != nil {
		return err
	}
	if err := events.Migrate(ctx); err != nil {
		return err
	}
	const createBalances = "CREATE TABLE IF NOT EXISTS balances (owner text PRIMARY KEY, cents bigint NOT NULL)"
	if _, err := pool.Exec(ctx, createBalances); err != nil {
		return err
	}
	for _, cents := range []int64{50_00, 12_50} {
		if err := deposit(ctx, pool, events, "ada", cents); err != nil {
			return err
		}
	}
	relay, err := forwarder.New(events, broker, forwarder.Config{})
	if err != nil {
		return err
	}
	fmt.Println("Made two deposits. See them with `outbox tail account --from-start`; Ctrl-C stops.")
	return relay.Run(ctx)
}

type deposited struct {
	Cents   int64 `json:"cents"`
	Balance int64 `json:"balance"`
}

func deposit(ctx context.Context, pool *pgxpool.Pool, events *store.Store, owner string, cents int64) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Writing the row first takes its lock, which puts the account's events in order.
		payload := deposited{Cents: cents}
		err := tx.QueryRow(ctx, `INSERT INTO balances VALUES ($1, $2)
			ON CONFLICT (owner) DO UPDATE SET cents = balances.cents + $2 RETURNING cents`, owner, cents).Scan(&payload.Balance)
		if err != nil {
			return err
		}
		event, err := outbox.NewEvent("account", owner, "account.deposited", payload)
		if err != nil {
			return err
		}
		return events.Enqueue(ctx, tx, event)
	})
}
