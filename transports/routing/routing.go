// Package routing sends topics to different brokers, under other names, or to several brokers at once, which is called
// mirroring. A [Router] is itself a transport, so it can be used wherever a single broker's transport can.
package routing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/transports"
)

// Router is a [transports.Transport] over other transports. While a broker is down, the topics that go to it are paused
// and the others flow. If one of a mirrored event's brokers fails to store it, the event is sent to all of them again,
// so the other brokers get a duplicate.
type Router struct {
	routes  routes.Table
	brokers map[string]*broker
	traits  transports.Traits
	// parts has what [Router.Part] returns for each route, or is nil if that is always the router itself.
	parts []*Router
}

// New returns a router. It does not touch the brokers.
func New(config Config) (*Router, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	r := newPart(config)
	if r.parts = partsByRoute(config); r.parts != nil {
		r.traits.MaxSingleRequests = 0 // Whoever drives the router as a whole must not send to its other brokers one by one.
	}
	return r, nil
}

// newPart returns a router that is not divided further.
func newPart(config Config) *Router {
	r := &Router{brokers: map[string]*broker{}, traits: transports.Traits{KeepsOrder: true}}
	var systems []string
	for _, route := range config.Routes {
		route.To = slices.Clone(route.To)
		r.routes = append(r.routes, routes.Route(route))
		for _, name := range route.To {
			r.brokers[name] = &broker{name: name, transport: config.Brokers[name]}
			traits := config.Brokers[name].Traits()
			systems = append(systems, traits.System)
			r.traits.KeepsOrder = r.traits.KeepsOrder && traits.KeepsOrder
			if most := traits.MaxSingleRequests; most > 0 {
				r.traits.MaxSingleRequests = min(cmp.Or(r.traits.MaxSingleRequests, most), most)
			}
		}
	}
	slices.Sort(systems)
	r.traits.System = strings.Join(slices.Compact(systems), "+")
	return r
}

// Traits implements [transports.Transport]. The router keeps order within a batch only if all its brokers do, and its
// System joins theirs, as in "kafka+redis".
func (r *Router) Traits() transports.Traits { return r.traits }

// Routes returns a copy of the routes. A forwarder reports them, which is how a status report tells which relays
// mirror. A transport that wraps a router should have this method too, or its relay counts as one that does not mirror.
// Rather wrap each broker's transport: behind a wrapper, every route waits for the slowest webhook.
func (r *Router) Routes() []Route {
	copies := make([]Route, len(r.routes))
	for i, route := range r.routes {
		copies[i] = Route(route)
		copies[i].To = slices.Clone(route.To)
	}
	return copies
}

// Lag implements [transports.LagReader], and takes a topic's name at its brokers, after any renaming. For a mirrored
// topic it returns the least lag among the brokers that answer, since a consumer needs only one of the copies.
func (r *Router) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	route, found := r.routes.FindByBrokerTopic(topic)
	if !found {
		return 0, fmt.Errorf("outbox: no route leads to the topic %q: %w", topic, errors.ErrUnsupported)
	}
	lags, failures := make([]int64, len(route.To)), make([]error, len(route.To))
	var asking sync.WaitGroup
	for i, name := range route.To {
		asking.Go(func() {
			lag, err := transports.Lag(ctx, r.brokers[name].transport, consumer, topic)
			if err != nil {
				lag = math.MaxInt64
			}
			lags[i], failures[i] = lag, r.brokers[name].named(err)
		})
	}
	asking.Wait()
	if !slices.Contains(failures, nil) {
		return 0, errors.Join(failures...)
	}
	return slices.Min(lags), nil
}

// Ping implements [transports.Transport]. It pings all brokers at once, and returns the first failure. If none fails
// but one cannot be pinged, the result wraps [errors.ErrUnsupported].
func (r *Router) Ping(ctx context.Context) (result error) {
	answers := make(chan error, len(r.brokers))
	for _, b := range r.brokers {
		go func() { answers <- b.named(b.transport.Ping(ctx)) }()
	}
	for range r.brokers {
		if err := <-answers; errors.Is(err, errors.ErrUnsupported) {
			result = err
		} else if err != nil {
			return err
		}
	}
	return result
}

// Diagnose implements [transports.Diagnoser]. It reports the topics that have no route, and has each broker check the
// topics that go to it.
func (r *Router) Diagnose(ctx context.Context, topics []string) (findings []finding.Finding) {
	byBroker := map[string][]string{}
	for _, topic := range topics {
		route, found := r.routes.Find(topic)
		if !found {
			findings = append(findings, examine.Check("routes").Fail("add a route for it", "topic %q has no route", topic))
		}
		for _, name := range route.To {
			byBroker[name] = append(byBroker[name], route.BrokerTopic(topic))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.brokers)) {
		brokerTopics := slices.Compact(slices.Sorted(slices.Values(byBroker[name]))) // Several topics may be renamed to one.
		for _, f := range transports.Diagnose(ctx, r.brokers[name].transport, brokerTopics) {
			f.Summary = fmt.Sprintf("broker %q: %s", name, f.Summary)
			findings = append(findings, f)
		}
	}
	return findings
}
