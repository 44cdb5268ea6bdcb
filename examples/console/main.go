// Command console runs a small shop on a throw-away SQLite file, and serves its console. The shop has live traffic, events
// that fail until they are retried, and a consumer that is too slow. It needs only Go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/sqlite"
)

func main() {
	port := flag.Int("port", 0, "the console's port on 127.0.0.1; by default any free one")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *port)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "console:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, port int) error {
	folder, err := os.MkdirTemp("", "outbox-console-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	db, err := sql.Open("sqlite",
		filepath.Join(folder, "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=synchronous(FULL)")
	if err != nil {
		return err
	}
	defer db.Close()
	events, err := sqlite.New(db, store.Config{})
	if err != nil {
		return err
	}
	if err := events.Migrate(ctx); err != nil {
		return err
	}

	broker, quiet := newBroker(), slog.New(slog.DiscardHandler) // The shop's failures are for the console to show.
	relay, err := forwarder.New(events, broker, forwarder.Config{Name: "shop-1", Logger: quiet})
	if err != nil {
		return err
	}
	handler, err := console.New(events, console.Config{
		// A real service asks its own sign-in here.
		Authorize: func(*http.Request) console.Access {
			return console.Access{Actor: "demo", MayLook: true, MaySeePayloads: true, MayAct: true}
		},
		Doctor: doctor.Options{OldAfter: 20 * time.Second}, // The slow consumer should not take five minutes to count as late.
	})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	fmt.Printf("The shop's console is at http://%s/\nStop it with Ctrl-C.\n", listener.Addr())

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return relay.Run(ctx) })
	group.Go(func() error { return takeOrders(ctx, db, events) })
	group.Go(func() error { return keepInventory(ctx, events, broker, quiet) })
	group.Go(func() error { return sendMail(ctx, events, broker, quiet) })
	return group.Wait()
}
