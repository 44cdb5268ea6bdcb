package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9/logging"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/cloudevents"
	"github.com/outbox/outbox/transports/routing"
	"github.com/outbox/outbox/transports/webhook"
)

// A route, which sends some topics to some brokers, refers to the brokers of --broker-url and --mirror-url by these names.
const (
	defaultBroker = "default"
	mirrorBroker  = "mirror"
)

func brokerURLFlag() cli.Flag {
	return stringFlag("broker-url", "",
		"broker `URL`: kafka://, amqp://, redis://, valkey://, sqs://, bullmq:// or https://; for TLS, kafkas:// and so on")
}

func topicPrefixFlag() cli.Flag {
	return stringFlag("topic-prefix", "", "`PREFIX` for each topic's name at the broker; {tenant} in it is a tenant's schema")
}

func destinationFlags() []cli.Flag {
	return []cli.Flag{
		brokerURLFlag(),
		stringFlag("mirror-url", "", "`URL` of a broker that gets every topic too; an event is published once both have it"),
		configFlag(),
		topicPrefixFlag(),
		stringFlag("cloudevents-source", "", "add CloudEvents headers, with `URI` as the source"),
		boolFlag("cloudevents-underscore", "on RabbitMQ, start those headers' names with cloudEvents_, not cloudEvents:"),
		intFlag("webhook-concurrency", webhook.DefaultConcurrency,
			"most requests at once to each webhook; they are signed with $OUTBOX_WEBHOOK_SECRET"),
	}
}

// destination is where a relay publishes: one broker, or several behind a routing transport. The caller must close it.
type destination struct {
	transport transports.Transport
	// prefix is the topic prefix for the relay to add. With routes it is empty, and each route adds
	// the prefix instead, so that routes match topics by the names that the outbox has for them.
	prefix string
	// opened holds every broker that has been opened, for Close.
	opened []io.Closer
	// routing holds the brokers by name, and the routes to them. It is empty for a single broker.
	routing routing.Config
	// urls has the URLs of the routes' brokers, by name.
	urls map[string]string
}

func (d *destination) Close() (err error) {
	for _, broker := range d.opened {
		err = errors.Join(err, broker.Close())
	}
	return err
}

// checkAtStart pings the brokers. It fails only if nothing could be published, because no route has all its
// brokers up. Otherwise it logs the brokers that are down, since they must not stop the other brokers' topics.
func (d *destination) checkAtStart(ctx context.Context, logger *slog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if len(d.routing.Routes) == 0 {
		return ping(ctx, d.transport)
	}
	names := slices.Sorted(maps.Keys(d.routing.Brokers))
	failures := make([]error, len(names))
	var pings sync.WaitGroup
	for i, name := range names {
		pings.Go(func() {
			if err := ping(ctx, d.routing.Brokers[name]); err != nil {
				failures[i] = fmt.Errorf("broker %q: %w", name, err)
			}
		})
	}
	pings.Wait()
	isDown := func(name string) bool { return failures[slices.Index(names, name)] != nil }
	canPublish := func(route routing.Route) bool { return !slices.ContainsFunc(route.To, isDown) }
	if !slices.ContainsFunc(d.routing.Routes, canPublish) {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		if failure != nil {
			logger.WarnContext(ctx, "outbox: starting without a broker; its topics wait until it answers", "cause", failure)
		}
	}
	return nil
}

// ping counts a transport that cannot tell as up.
func ping(ctx context.Context, transport transports.Transport) error {
	if err := transport.Ping(ctx); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// openDestination opens the brokers that the flags and the config file name, without connecting.
func openDestination(command *cli.Command, file configFile) (*destination, error) {
	d := &destination{prefix: setting(command, "topic-prefix", file.TopicPrefix)}
	if err := d.open(command, file); err != nil {
		return nil, errors.Join(usageError{err}, d.Close())
	}
	return d, nil
}

// openOptionalDestination returns a destination with no transport if neither the flags nor the file name a broker.
func openOptionalDestination(command *cli.Command) (*destination, error) {
	file, err := readConfigFile(command)
	if err != nil {
		return nil, err
	}
	if command.String("broker-url")+command.String("mirror-url") == "" && len(file.Brokers) == 0 {
		return &destination{prefix: setting(command, "topic-prefix", file.TopicPrefix)}, nil
	}
	return openDestination(command, file)
}

// silenceRedisClient keeps go-redis from printing each failed dial to standard error.
func silenceRedisClient() { logging.Disable() }

func (d *destination) open(command *cli.Command, file configFile) (err error) {
	silenceRedisClient()
	options, err := brokerOptionsOf(command, file)
	if err != nil {
		return err
	}
	if len(file.Brokers)+len(file.Routes) == 0 && command.String("mirror-url") == "" {
		if d.transport, err = d.openBroker(defaultBroker, command.String("broker-url"), options); err != nil {
			return fmt.Errorf("--broker-url: %w", err)
		}
		return nil
	}
	urls, routes, err := routesOf(command, file)
	if err != nil {
		return err
	}
	return d.openRoutes(urls, routes, options)
}

// openRoutes opens each broker that a route goes to, once, and puts a routing transport in front of them.
func (d *destination) openRoutes(urls map[string]string, routes []routeEntry, options brokerOptions) (err error) {
	config := routing.Config{Brokers: map[string]transports.Transport{}}
	d.urls = map[string]string{}
	for _, route := range routes {
		rename := d.prefix + cmp.Or(route.Rename, "{topic}")
		config.Routes = append(config.Routes, routing.Route{Topic: route.Topic, To: route.To, Rename: rename})
		for _, name := range route.To {
			url, known := urls[name]
			if !known {
				return fmt.Errorf("the route for %q goes to the unknown broker %q; the brokers are %q",
					route.Topic, name, slices.Sorted(maps.Keys(urls)))
			}
			if url, err = expand(url); err == nil && config.Brokers[name] == nil {
				d.urls[name] = url
				config.Brokers[name], err = d.openBroker(name, url, options)
			}
			if err != nil {
				return fmt.Errorf("broker %q: %w", name, err)
			}
		}
	}
	d.prefix = ""
	d.routing = config
	d.transport, err = routing.New(config)
	return err
}

// routesOf merges the flags' brokers with the file's brokers and routes. The broker of
// --broker-url gets the topics that no route matches. Without that flag, if the file has one
// broker and no routes, that broker gets every topic. --mirror-url is added to every route.
func routesOf(command *cli.Command, file configFile) (urls map[string]string, routes []routeEntry, _ error) {
	urls, routes = map[string]string{}, slices.Clone(file.Routes)
	maps.Copy(urls, file.Brokers)
	if url := command.String("broker-url"); url != "" {
		urls[defaultBroker] = url
		if !slices.ContainsFunc(routes, func(route routeEntry) bool { return route.Topic == "*" }) {
			routes = append(routes, routeEntry{Topic: "*", To: oneOrMore{defaultBroker}})
		}
		if !slices.ContainsFunc(routes, func(route routeEntry) bool { return slices.Contains(route.To, defaultBroker) }) {
			return nil, nil, fmt.Errorf("nothing would go to --broker-url, which gets only topics that have no route; "+
				"unset it or its variable, or send a route to %q", defaultBroker)
		}
	} else if len(routes) == 0 && len(urls) == 1 {
		routes = []routeEntry{{Topic: "*", To: slices.Collect(maps.Keys(urls))}}
	}
	if url := command.String("mirror-url"); url != "" {
		if len(routes) == 0 {
			return nil, nil, errors.New("--mirror-url needs --broker-url, or routes in --config")
		}
		urls[mirrorBroker] = url
		for i, route := range routes {
			if !slices.Contains(route.To, mirrorBroker) {
				routes[i].To = append(slices.Clone(route.To), mirrorBroker)
			}
		}
	}
	return urls, routes, nil
}

func (d *destination) openBroker(name, url string, options brokerOptions) (transports.Transport, error) {
	broker, err := options.open(name, url)
	if err != nil {
		return nil, err
	}
	d.opened = append(d.opened, broker)
	if options.cloudEvents.Source != "" {
		return cloudevents.WrapWith(broker, options.cloudEvents)
	}
	return broker, nil
}

// openLagBroker opens the broker of --broker-url, without connecting. The broker is nil if that flag is empty,
// or if no consumer can subscribe there.
func openLagBroker(command *cli.Command) (_ transports.Transport, closeBroker func(), _ error) {
	if url := command.String("broker-url"); url == "" || !hasSubscriber(url) {
		return nil, func() {}, nil
	}
	silenceRedisClient()
	broker, err := brokerOptions{}.open(defaultBroker, command.String("broker-url"))
	if err != nil {
		return nil, func() {}, usagef("--broker-url: %w", err)
	}
	return broker, func() { _ = broker.Close() }, nil // It has published nothing that a failure could lose.
}

// openLagBrokerOrWarn is openLagBroker for a command that is of use without a broker. Such a command must not
// fail because the environment has a broker's URL that is meant for another program.
func openLagBrokerOrWarn(command *cli.Command) (_ transports.Transport, closeBroker func()) {
	broker, closeBroker, err := openLagBroker(command)
	if err != nil {
		fmt.Fprintln(command.Root().ErrWriter, "outbox: going on without the lag of stopped consumers: "+printable(err.Error()))
	}
	return broker, closeBroker
}
