package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/redis/go-redis/v9/logging"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func relayCommand() *cli.Command {
	return &cli.Command{
		Name:  "relay",
		Usage: "publish events to a broker until stopped",
		Description: `Run as many as you like: they share the keys and take over from one another. The database and
the broker must answer at start-up; after that, outages are ridden out. SIGTERM or Ctrl-C stops it cleanly.

Examples:
  outbox relay --broker-url kafka://one:9092,two:9092
  outbox relay --broker-url "kafkas://app:$PASSWORD@host:9093?sasl=scram-sha-512"
  outbox relay --broker-url amqp://localhost/shop
  outbox relay --broker-url redis://localhost --topic-prefix shop.`,
		Flags: []cli.Flag{
			brokerURLFlag(),
			stringFlag("topic-prefix", "", "`PREFIX` for each topic's name at the broker"),
			stringFlag("name", "", "this relay's `NAME` in status reports (default: host:pid)"),
			durationFlag("poll-interval", forwarder.DefaultPollInterval, "longest pause between looks at the table"),
			boolFlag("poll-only", "do not LISTEN for notifications, which saves a connection"),
			durationFlag("publish-timeout", forwarder.DefaultPublishTimeout, "how long the broker may take over a batch"),
			durationFlag("lease-duration", forwarder.DefaultLeaseDuration, "how long a crashed relay's keys wait for another"),
			intFlag("max-buffer-bytes", forwarder.DefaultMaxBufferBytes, "cap on the events held in memory"),
			intFlag("max-attempts", forwarder.DefaultMaxAttempts, "failures of its own after which an event is a dead letter"),
			durationFlag("retry-backoff", forwarder.DefaultRetryBackoff, "wait after an event's first failure; it doubles each time"),
			durationFlag("max-retry-backoff", forwarder.DefaultMaxRetryBackoff, "longest wait between an event's attempts"),
			stringFlag("log-level", "info", "least `LEVEL` to log: debug, info, warn or error"),
			stringFlag("log-format", "text", "`FORMAT` of the log: text or json"),
		},
		Action: withStore(relay),
	}
}

func brokerURLFlag() cli.Flag {
	return stringFlag("broker-url", "", "broker `URL`: kafka://, amqp:// or redis://, with an s added for TLS")
}

func openBroker(command *cli.Command) (transports.Publisher, error) {
	logging.Disable() // go-redis would print each failed dial to standard error.
	broker, err := brokers.Open(command.String("broker-url"))
	if err != nil {
		return nil, usagef("--broker-url: %w", err)
	}
	return broker, nil
}

func relay(ctx context.Context, command *cli.Command, events *store.Store) error {
	logger, err := newLogger(command.Root().ErrWriter, command.String("log-format"), command.String("log-level"))
	if err != nil {
		return err
	}
	broker, err := openBroker(command)
	if err != nil {
		return err
	}
	defer broker.Close()
	relay, err := forwarder.New(events, broker, forwarder.Config{
		Name:            command.String("name"),
		TopicPrefix:     command.String("topic-prefix"),
		PollInterval:    command.Duration("poll-interval"),
		PollOnly:        command.Bool("poll-only"),
		PublishTimeout:  command.Duration("publish-timeout"),
		LeaseDuration:   command.Duration("lease-duration"),
		MaxBufferBytes:  command.Int("max-buffer-bytes"),
		MaxAttempts:     command.Int("max-attempts"),
		RetryBackoff:    command.Duration("retry-backoff"),
		MaxRetryBackoff: command.Duration("max-retry-backoff"),
		Logger:          logger,
	})
	if err != nil {
		return usageError{err}
	}
	ping, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := broker.Ping(ping); err != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot use the broker at --broker-url: %w", err)
	}
	if err := relay.Run(ctx); err != nil {
		return err
	}
	logger.InfoContext(ctx, "outbox: stopped")
	return nil
}

func newLogger(out io.Writer, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, usagef("--log-level %q is unknown; use debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, usagef("--log-format %q is unknown; use text or json", format)
}
