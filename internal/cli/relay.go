package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

func relayCommand() *cli.Command {
	return &cli.Command{
		Name:  "relay",
		Usage: "publish events to a broker until stopped",
		Description: `Run as many as you like: they share the keys and take over from one another. The database and
the brokers of at least one route must answer at start-up; after that, outages are ridden out.
SIGTERM or Ctrl-C stops it cleanly.

Examples:
  outbox relay --broker-url kafka://one:9092,two:9092
  outbox relay --broker-url "kafkas://app:$PASSWORD@host:9093?sasl=scram-sha-512"
  outbox relay --broker-url amqp://localhost/shop
  outbox relay --broker-url redis://localhost --topic-prefix shop.
  outbox relay --broker-url redis://localhost --mirror-url kafka://localhost
  outbox relay --broker-url kafka://localhost --source wal
  outbox relay --broker-url kafka://localhost --schemas 'tenant_*' --topic-prefix '{tenant}.'
  outbox relay --config outbox.yaml
  outbox relay --weight payment=10 --weight refund=10 --let-pass metrics --retention 30d --listen :9464`,
		Flags: slices.Concat(destinationFlags(), sourceFlags(), []cli.Flag{
			sizeFlag("max-slot-lag-bytes", wal.DefaultMaxSlotLagBytes,
				"with --source wal, the `SIZE` of WAL that the slot may hold before it is dropped"),
			listFlag("weight", "`TOPIC=N` gives a topic N batches, from 1 to 100, for each that all unweighted topics get"),
			listFlag("let-pass", "let a key's later events in `TOPIC` pass its dead letter, giving up their order"),
			stringFlag("retention", "7d", "how long history is kept: an `AGE`, none or forever"),
			schemasFlag(), listenFlag(),
			stringFlag("otlp-url", "", "send traces to the OpenTelemetry collector at `URL`, such as http://localhost:4318"),
			stringFlag("name", "", "this relay's `NAME` in status reports (default: host:pid)"),
			durationFlag("poll-interval", forwarder.DefaultPollInterval, "longest pause between looks at the table"),
			boolFlag("poll-only", "do not LISTEN for notifications, which saves a connection"),
			durationFlag("publish-timeout", forwarder.DefaultPublishTimeout, "how long the broker may take over a batch"),
			durationFlag("lease-duration", forwarder.DefaultLeaseDuration, "how long a crashed relay's keys wait for another"),
			sizeFlag("max-buffer-bytes", forwarder.DefaultMaxBufferBytes,
				"`SIZE` of the events held in memory; one more event may pass it"),
			intFlag("max-attempts", forwarder.DefaultMaxAttempts, "failures of its own after which an event is a dead letter"),
			durationFlag("retry-backoff", forwarder.DefaultRetryBackoff,
				"wait after an event's first failure; it doubles each time"),
			durationFlag("max-retry-backoff", forwarder.DefaultMaxRetryBackoff, "longest wait between an event's attempts"),
			stringFlag("console-listen", "", "also serve the console on `ADDRESS`, such as 127.0.0.1:8080"),
		}, consoleFlags(), logFlags()),
		Action: withStore(relay),
	}
}

func relay(ctx context.Context, command *cli.Command, events *store.Store) error {
	file, err := readConfigFile(command)
	if err != nil {
		return err
	}
	config, err := relayConfig(command, file)
	if err != nil {
		return err
	}
	newRelay, err := relayConstructor(ctx, command, events)
	if err != nil {
		return err
	}
	broker, err := openDestination(command, file)
	if err != nil {
		return err
	}
	defer broker.Close()
	config.TopicPrefix = broker.prefix
	var served *metrics
	if command.String("listen") != "" {
		if served, err = newMetrics(command, events, broker.transport); err != nil {
			return err
		}
		config.MeterProvider = served
	}
	if endpoint := command.String("otlp-url"); endpoint != "" {
		provider, flush, err := newTracing(ctx, endpoint)
		if err != nil {
			return err
		}
		defer flush()
		config.TracerProvider = provider
	}
	relay, err := newRelay(broker.transport, config)
	if err != nil {
		return usageError{err}
	}
	tuneGarbageCollector(config.MaxBufferBytes)

	if err := broker.checkAtStart(ctx, config.Logger); err != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot use the broker; check its URL: %w", err)
	}
	if served != nil {
		stop, err := serve(ctx, command.String("listen"), config.Logger, served, relay.Ready)
		if err != nil {
			return err
		}
		defer stop() //nolint:errcheck // The process is ending.
	}
	if command.String("console-listen") != "" {
		stop, err := serveConsole(ctx, command, "console-listen", broker, config.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := relay.Run(ctx); err != nil {
		return err
	}
	config.Logger.InfoContext(ctx, "outbox: stopped")
	return nil
}

// runnable is a forwarder, of one outbox or of many tenants.
type runnable interface {
	Run(ctx context.Context) error
	Ready(ctx context.Context) error
}

// relayConstructor returns what makes the forwarder. That reads the table, the tenants' tables, or the
// write-ahead log once the server is known to allow that.
func relayConstructor(
	ctx context.Context, command *cli.Command, events *store.Store,
) (func(transports.Transport, forwarder.Config) (runnable, error), error) {
	log, err := openWAL(command, events, size(command, "max-slot-lag-bytes"))
	if err != nil {
		return nil, err
	}
	if hasTenants(command) {
		tenants, err := openTenants(command, events)
		return func(broker transports.Transport, config forwarder.Config) (runnable, error) {
			return forwarder.NewForTenants(tenants, broker, config)
		}, err
	}
	var source forwarder.Store = events
	if log != nil {
		source, err = log, log.Check(ctx)
	}
	return func(broker transports.Transport, config forwarder.Config) (runnable, error) {
		return forwarder.New(source, broker, config)
	}, err
}

func relayConfig(command *cli.Command, file configFile) (forwarder.Config, error) {
	config := forwarder.Config{
		Name:            command.String("name"),
		PollInterval:    command.Duration("poll-interval"),
		PollOnly:        command.Bool("poll-only"),
		PublishTimeout:  command.Duration("publish-timeout"),
		LeaseDuration:   command.Duration("lease-duration"),
		MaxBufferBytes:  int(size(command, "max-buffer-bytes")),
		MaxAttempts:     command.Int("max-attempts"),
		RetryBackoff:    command.Duration("retry-backoff"),
		MaxRetryBackoff: command.Duration("max-retry-backoff"),
	}
	var err error
	if config.Logger, err = newLogger(command); err != nil {
		return config, err
	}
	if config.Retention, err = parseRetention(setting(command, "retention", file.Retention)); err != nil {
		return config, err
	}
	config.Topics, err = parseTopics(command.StringSlice("weight"), command.StringSlice("let-pass"), file.Topics)
	return config, err
}

func parseRetention(text string) (time.Duration, error) {
	switch strings.ToLower(text) {
	case "none":
		return forwarder.KeepNothing, nil
	case "forever":
		return forwarder.KeepForever, nil
	}
	age, err := parseAge("retention", text)
	if err != nil {
		return 0, fmt.Errorf("%w; or write none or forever", err)
	}
	return age, nil
}

// parseTopics merges --weight and --let-pass into the config file's topics. A flag's weight wins over the file's.
func parseTopics(weights, letPass []string, inFile map[string]topicEntry) (map[string]forwarder.TopicConfig, error) {
	topics := map[string]forwarder.TopicConfig{}
	for _, pair := range weights {
		equals := strings.LastIndex(pair, "=")
		weight, err := strconv.Atoi(strings.TrimSpace(pair[equals+1:]))
		if equals < 1 || err != nil || weight < 1 {
			return nil, usagef("--weight %q is malformed; write it like payment=10", pair)
		}
		topic := strings.TrimSpace(pair[:equals])
		if _, repeated := topics[topic]; repeated {
			return nil, usagef("--weight names topic %q twice; keep one", topic)
		}
		topics[topic] = forwarder.TopicConfig{Weight: weight}
	}
	for topic, entry := range inFile {
		weight, _ := strconv.Atoi(entry.Weight) // parseConfig has checked the weight. An empty one gives 0, the default.
		topics[topic] = forwarder.TopicConfig{Weight: cmp.Or(topics[topic].Weight, weight), LetPass: entry.LetPass}
	}
	for _, topic := range letPass {
		topic = strings.TrimSpace(topic)
		topics[topic] = forwarder.TopicConfig{Weight: topics[topic].Weight, LetPass: true}
	}
	return topics, nil
}
