package routing

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/transports"
)

// Config holds a router's settings.
type Config struct {
	// Brokers holds the transports, under the names that routes and errors use for them. A transport that no route
	// names is ignored. The router never closes them.
	Brokers map[string]transports.Transport
	// Routes are tried in order, and the first that matches a topic wins. A topic with
	// no route is paused, and its events wait in the outbox.
	Routes []Route
}

// Route says where some topics go.
type Route struct {
	// Topic is the name to match, or a prefix followed by "*". If the forwarder that publishes through the router has a
	// TopicPrefix, topics arrive with that prefix, so Topic must include it.
	Topic string
	// To names the brokers that get the topic. With several, the topic is mirrored: an event counts as published once
	// all of them have it.
	To []string
	// Rename is the topic's name at the brokers, in which "{topic}" stands for the original name. If it is empty, the
	// name stays as it is. Under a forwarder of many tenants, "{tenant}" stands for the tenant's schema.
	Rename string
}

func (c Config) check() error {
	if len(c.Routes) == 0 {
		return errors.New(`outbox: there are no routes; add one, such as the topic "*" to a broker`)
	}
	for i, route := range c.Routes {
		if err := c.checkRoute(route, c.Routes[:i]); err != nil {
			return fmt.Errorf("outbox: route %d, for %q, %w", i+1, route.Topic, err)
		}
	}
	return nil
}

// checkRoute returns what is wrong with a route, in words that follow the route's name, such as "goes to no broker".
// earlier holds the routes before it, any of which could match its topics first.
func (c Config) checkRoute(route Route, earlier []Route) error {
	switch names := route.Topic + route.Rename; {
	case route.Topic == "":
		return errors.New(`has no topic; give a name, a prefix and "*", or "*" for all`)
	case strings.Contains(strings.TrimSuffix(route.Topic, "*"), "*"):
		return errors.New(`has a "*" that is not at its end; only prefixes can be matched`)
	case !utf8.ValidString(names) || strings.ContainsFunc(names, unicode.IsControl):
		return errors.New("must be UTF-8 without control characters")
	case strings.ContainsAny(routes.Route(route).ForTenant("").BrokerTopic(""), "{}*"):
		return fmt.Errorf("renames to %q; write %s for the old name", route.Rename, routes.Placeholder)
	case len(route.To) == 0:
		return errors.New("goes to no broker; name one")
	}
	for _, before := range earlier {
		if routes.Route(before).Matches(route.Topic) {
			return fmt.Errorf("would never be used, since %q comes first; move it up or remove it", before.Topic)
		}
	}
	for i, name := range route.To {
		if c.Brokers[name] == nil {
			return fmt.Errorf("goes to the unknown broker %q; the brokers are %q", name, slices.Sorted(maps.Keys(c.Brokers)))
		}
		if slices.Contains(route.To[:i], name) {
			return fmt.Errorf("names broker %q twice; keep one", name)
		}
	}
	return nil
}
