// Command service writes or consumes events for the test of a rolling upgrade. The test builds this
// file against the last release and against today's code, so it may use only the released API.
//
//	service write|consume LABEL
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

const (
	accounts = 50
	aheadSQL = `SELECT (SELECT coalesce(sum(version), 0) FROM accounts)
		- (SELECT count(*) FROM effects) - (SELECT count(*) FROM outbox_parked) > 100`
	changeSQL = `INSERT INTO accounts VALUES ($1, 1)
		ON CONFLICT (id) DO UPDATE SET version = accounts.version + 1 RETURNING version`
	effectSQL = `INSERT INTO effects (account, version, writer, consumer)
		SELECT $1, $2, $3, $4 WHERE $1 NOT IN (SELECT account FROM frozen)`
)

var subscriberConfig = transports.SubscriberConfig{Consumer: "ledger"}

type change struct {
	Account, Version int
	Writer           string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := run(ctx, os.Args[1], os.Args[2])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, role, label string) error {
	pool, err := pgxpool.New(ctx, os.Getenv("OUTBOX_DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	events, err := store.New(pool, store.Config{})
	if err != nil {
		return err
	}
	if err := events.Migrate(ctx); err != nil {
		return err
	}
	fmt.Println("started")
	if role == "write" {
		return write(ctx, pool, events, label)
	}
	return consume(ctx, pool, events, label)
}

// write gives up at the first error, since no step of an upgrade may fail a writer.
func write(running context.Context, pool *pgxpool.Pool, events *store.Store, label string) error {
	ctx := context.WithoutCancel(running)
	for pace := time.Tick(20 * time.Millisecond); running.Err() == nil; <-pace {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			// On a busy machine the consumers would otherwise fall ever further behind.
			var isAhead bool
			if err := tx.QueryRow(ctx, aheadSQL).Scan(&isAhead); err != nil || isAhead {
				return err
			}
			c := change{Account: rand.IntN(accounts), Writer: label}
			if err := tx.QueryRow(ctx, changeSQL, c.Account).Scan(&c.Version); err != nil {
				return err
			}
			event, err := outbox.NewEvent("account", strconv.Itoa(c.Account), "account.changed", c)
			if err != nil {
				return err
			}
			event.Topic = os.Getenv("TOPIC")
			return events.Enqueue(ctx, tx, event)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// consume fails on the accounts that the table "frozen" lists.
func consume(ctx context.Context, pool *pgxpool.Pool, events *store.Store, label string) error {
	in, inboxErr := inbox.New(events, pool, inbox.Config{Consumer: "ledger", MaxAttempts: 2, RetryBackoff: 10 * time.Millisecond})
	apply := func(ctx context.Context, tx pgx.Tx, e inbox.Event[change]) error {
		inserted, err := tx.Exec(ctx, effectSQL, e.Payload.Account, e.Payload.Version, e.Payload.Writer, label)
		if err == nil && inserted.RowsAffected() == 0 {
			return errors.New("the account is frozen")
		}
		return err
	}
	handle, handlerErr := inbox.ByType(inbox.On("account.changed", 1, apply))
	subscriber, subscriberErr := brokers.OpenSubscriber(os.Getenv("OUTBOX_BROKER_URL"), subscriberConfig)
	if err := errors.Join(inboxErr, handlerErr, subscriberErr); err != nil {
		return err
	}
	defer subscriber.Close()
	return in.Consume(ctx, subscriber, os.Getenv("TOPIC"), handle)
}
