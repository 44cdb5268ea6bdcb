// Package routing sends topics to different brokers, under other names, or to several
// brokers at once. A [Router] is a transport, so a forwarder takes it in a broker's place.
package routing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/transports"
)

// Router is a [transports.Transport] over other transports. While a broker is down, the
// topics that go to it are paused and the others flow. An event that one of its brokers
// fails is sent to all of them again, so the others get a duplicate.
type Router struct {
	routes  []Route
	brokers map[string]*broker
	traits  transports.Traits
}

// New returns a router. It does not touch the brokers.
func New(config Config) (*Router, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	r := &Router{brokers: map[string]*broker{}, traits: transports.Traits{KeepsOrder: true}}
	var systems []string
	for _, route := range config.Routes {
		route.To = slices.Clone(route.To)
		r.routes = append(r.routes, route)
		for _, name := range route.To {
			r.brokers[name] = &broker{name: name, transport: config.Brokers[name]}
			traits := config.Brokers[name].Traits()
			systems, r.traits.KeepsOrder = append(systems, traits.System), r.traits.KeepsOrder && traits.KeepsOrder
		}
	}
	slices.Sort(systems)
	r.traits.System = strings.Join(slices.Compact(systems), "+")
	return r, nil
}

// Traits implements [transports.Transport], with what holds for all the brokers.
func (r *Router) Traits() transports.Traits { return r.traits }

// plan is what one batch does with a topic.
type plan struct {
	name    string
	to      []string
	refusal error
}

func (r *Router) route(topic string) (Route, bool) {
	if i := slices.IndexFunc(r.routes, func(route Route) bool { return route.matches(topic) }); i >= 0 {
		return r.routes[i], true
	}
	return Route{}, false
}

func (r *Router) plan(topic string) plan {
	route, found := r.route(topic)
	if !found {
		return plan{refusal: fmt.Errorf("%w: no route matches it; add one", transports.ErrTopicRefused)}
	}
	for _, name := range route.To {
		if err := r.brokers[name].refusal(); err != nil {
			return plan{refusal: err}
		}
	}
	return plan{name: route.name(topic), to: route.To}
}

// share is the part of a batch that goes to one broker.
type share struct {
	messages  []transports.Message
	positions []int
	outcomes  []error
}

// PublishBatch implements [transports.Transport], with all brokers at once.
func (r *Router) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes, plans, shares := make([]error, len(messages)), map[string]plan{}, map[string]*share{}
	for i, m := range messages {
		p, known := plans[m.Topic]
		if !known {
			p = r.plan(m.Topic)
			plans[m.Topic] = p
		}
		outcomes[i], m.Topic = p.refusal, p.name
		for _, name := range p.to {
			if shares[name] == nil {
				shares[name] = &share{}
			}
			shares[name].messages, shares[name].positions = append(shares[name].messages, m), append(shares[name].positions, i)
		}
	}
	var sending sync.WaitGroup
	for name, s := range shares {
		sending.Go(func() { s.outcomes = r.brokers[name].publish(ctx, s.messages, len(r.brokers) > 1) })
	}
	sending.Wait()
	for _, name := range slices.Sorted(maps.Keys(shares)) {
		for i, outcome := range shares[name].outcomes {
			if merged := &outcomes[shares[name].positions[i]]; outcome != nil && (*merged == nil || errors.Is(*merged, transports.ErrNotSent)) {
				*merged = outcome
			}
		}
	}
	return outcomes
}

// Ping implements [transports.Transport]. It succeeds if every broker's does.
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

// Diagnose looks for topics with no route, and has each broker check its own. Package doctor calls it.
func (r *Router) Diagnose(ctx context.Context, topics []string) (findings []finding.Finding) {
	byBroker := map[string][]string{}
	for _, topic := range topics {
		route, found := r.route(topic)
		if !found {
			findings = append(findings, examine.Check("routes").Fail("add a route for it", "topic %q has no route", topic))
		}
		for _, name := range route.To {
			byBroker[name] = append(byBroker[name], route.name(topic))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.brokers)) {
		for _, f := range transports.Diagnose(ctx, r.brokers[name].transport, slices.Compact(slices.Sorted(slices.Values(byBroker[name])))) {
			f.Summary = fmt.Sprintf("broker %q: %s", name, f.Summary)
			findings = append(findings, f)
		}
	}
	return findings
}
