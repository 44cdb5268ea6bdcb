package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/transports"
)

// This file finds where a relay would publish a topic, for the commands that read it there.

// routesFlag is --config for those commands. Its variable yields to --broker-url: a script that names a broker, and a
// topic as that broker knows it, must not be rerouted because it runs in the relays' environment.
func routesFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "config", OnlyOnce: true, Config: trimmed,
		Usage: "the relays' YAML `FILE`, for its brokers, routes and prefix; $OUTBOX_CONFIG counts only without --broker-url",
	}
}

// location is a topic at one broker.
type location struct {
	// broker is the broker's name in the routes, or "" if there are none.
	broker, url string
	// topic is the name at the broker.
	topic string
}

// String is safe to print.
func (l location) String() string {
	if l.broker == "" {
		return printable(l.topic)
	}
	return printable(l.topic + " at " + l.broker)
}

// blame puts the broker's name, if it has one, in front of an error.
func (l location) blame(err error) error {
	if l.broker == "" {
		return err
	}
	return fmt.Errorf("broker %q: %w", l.broker, err)
}

func (l location) openSubscriber(config transports.SubscriberConfig) (transports.Subscriber, error) {
	config.Consumer = cmp.Or(config.Consumer, "tail") // A subscriber needs a name, and `outbox tail` may have none.
	subscriber, err := openSubscriber(l.url, config)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, l.blame(err)
	}
	if err != nil {
		return nil, usagef("the broker's URL or --consumer: %w", l.blame(err))
	}
	return subscriber, nil
}

// locate returns at least one location for each topic, in the order of the topics and then of their routes' brokers.
func locate(command *cli.Command, topics ...string) (locations []location, _ error) {
	if command.String("config")+command.String("broker-url") == "" {
		if err := configFromVariable(command); err != nil {
			return nil, err
		}
	}
	file, err := readConfigFile(command)
	if err != nil {
		return nil, err
	}
	relays, err := openDestination(command, file)
	if err != nil {
		return nil, err
	}
	defer relays.Close()
	if relays, err = relays.forTenant(command.String("schema")); err != nil {
		return nil, err
	}
	var table routes.Table
	for _, route := range relays.routing.Routes {
		table = append(table, routes.Route(route))
	}
	for _, topic := range topics {
		route, found := table.Find(topic)
		if len(table) == 0 {
			locations = append(locations, location{url: command.String("broker-url"), topic: relays.prefix + topic})
		} else if !found {
			return nil, usagef("the topic %q has no route in --config; "+
				"give its name in the outbox, before any prefix or renaming", topic)
		}
		// A mirror to a destination that cannot be read must not keep the topic from being read at the other.
		readable := slices.DeleteFunc(slices.Clone(route.To), func(name string) bool { return !hasSubscriber(relays.urls[name]) })
		if len(readable) == 0 {
			readable = route.To // Opening a subscriber will say why there is none.
		}
		for _, name := range readable {
			locations = append(locations, location{broker: name, url: relays.urls[name], topic: route.BrokerTopic(topic)})
		}
	}
	return locations, nil
}

func configFromVariable(command *cli.Command) error {
	path := strings.TrimSpace(os.Getenv("OUTBOX_CONFIG"))
	if path == "" {
		return nil
	}
	if err := command.Set("config", path); err != nil {
		return usagef("--config is empty, and OUTBOX_CONFIG names a file; leave one of them out")
	}
	return refuseMisplacedSecrets(command)
}
