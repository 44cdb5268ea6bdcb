package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/internal/database"
	"github.com/outbox/outbox/store"
)

// consoleFlags are those of a console, whichever command serves it.
func consoleFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("console-password", "", "`PASSWORD` of the console, with any user name; it is required beyond loopback"),
		boolFlag("console-payloads", "show payloads in the console"),
		boolFlag("console-read-only", "let nobody retry, discard, replay or cancel in the console"),
		&cli.GenericFlag{
			Name: "inbox-url", Value: new(connectionStrings), Sources: variable("inbox-url"),
			Usage: "`URL` of another database whose consumers the console shows; repeat it, or in the variable give one a line",
		},
	}
}

func consoleCommand() *cli.Command {
	// It has no variable, since a relay in the same environment would take either name for an address of its own.
	listen := &cli.StringFlag{
		Name: "listen", Value: "127.0.0.1:8080", Usage: "serve the console on `ADDRESS`", OnlyOnce: true, Config: trimmed,
	}
	return &cli.Command{
		Name:  "console",
		Usage: "serve a web page that shows what is wrong, follows events, and mends dead letters",
		Description: `With a broker, its overview has the doctor's checks of that too, and the lag of stopped consumers.

Examples:
  outbox console
  outbox console --listen 127.0.0.1:9000 --console-payloads --inbox-url postgres://localhost/inventory
  OUTBOX_CONSOLE_PASSWORD=... outbox console --listen :8080 --schemas 'tenant_*'`,
		Flags: slices.Concat([]cli.Flag{listen}, consoleFlags(), destinationFlags(), []cli.Flag{schemasFlag()}, logFlags()),
		Action: func(ctx context.Context, command *cli.Command) error {
			logger, err := newLogger(command)
			if err != nil {
				return err
			}
			broker, err := openOptionalDestination(command)
			if err != nil {
				return err
			}
			defer broker.Close()
			stop, err := serveConsole(ctx, command, "listen", broker, logger)
			if err != nil {
				return err
			}
			<-ctx.Done()
			stop()
			return nil
		},
	}
}

// serveConsole serves on the address in a flag, until stop is called. It has connections of its own, so that
// no page can keep a relay in the same process waiting for one.
func serveConsole(
	ctx context.Context, command *cli.Command, addressFlag string, broker *destination, logger *slog.Logger,
) (stop func(), err error) {
	var closers []func()
	stop = func() {
		for _, closer := range slices.Backward(closers) {
			closer()
		}
	}
	defer func() {
		if err != nil {
			stop()
		}
	}()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", command.String(addressFlag))
	if err != nil {
		return stop, fmt.Errorf("--%s needs a free address, such as 127.0.0.1:8080: %w", addressFlag, err)
	}
	closers = append(closers, func() { _ = listener.Close() }) // The server may have closed it.
	gate, err := newConsoleGate(command, listener.Addr(), logger)
	if err != nil {
		return stop, err
	}
	config := console.Config{Authorize: gate.access, Logger: logger}
	for _, url := range inboxURLs(command) {
		inbox, closePool, err := openStoreAt(ctx, command, "inbox-url", url,
			store.Config{Schema: database.SchemaIn(url), TablePrefix: command.String("table-prefix")})
		if err != nil {
			return stop, err
		}
		config.Inboxes, closers = append(config.Inboxes, inbox), append(closers, closePool)
		if err := inbox.CheckSchema(ctx); err != nil {
			return stop, fmt.Errorf("--inbox-url number %d: %w", len(config.Inboxes), err)
		}
	}
	events, closePool, err := openStore(ctx, command, "database-url", storeConfig(command))
	if err != nil {
		return stop, err
	}
	closers = append(closers, closePool)
	handler, err := newConsole(ctx, command, events, broker, config)
	if err != nil {
		return stop, err
	}

	server := &http.Server{Handler: gate.guard(handler), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	closers = append(closers, func() { _ = server.Close() }) // The process is ending.
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.ErrorContext(ctx, "outbox: stopped serving the console", "cause", err)
		}
	}()
	logger.InfoContext(ctx, "outbox: serving the console", "url", "http://"+listener.Addr().String()+"/")
	return stop, nil
}

func newConsole(
	ctx context.Context, command *cli.Command, events *store.Store, broker *destination, config console.Config,
) (http.Handler, error) {
	if hasTenants(command) {
		tenants, err := openTenants(command, events)
		if err != nil {
			return nil, err
		}
		if len(broker.routing.Routes) == 0 { // Routes may rename a topic for each tenant, which only `outbox doctor` follows.
			config.Doctor = doctor.Options{Broker: broker.transport, TopicPrefix: broker.prefix}
		}
		return console.NewForTenants(tenants, config)
	}
	broker, err := broker.forTenant(events.Config().Schema)
	if err != nil {
		return nil, err
	}
	if err := events.CheckSchema(ctx); err != nil {
		return nil, err
	}
	config.Doctor = doctor.Options{Broker: broker.transport, TopicPrefix: broker.prefix}
	return console.New(events, config)
}

func inboxURLs(command *cli.Command) []string {
	return *command.Generic("inbox-url").(*connectionStrings)
}
