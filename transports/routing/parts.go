package routing

import (
	"fmt"
	"slices"
)

// Part returns the router that carries a topic apart from unrelated ones. Routes to a broker that takes messages one by
// one, as a webhook does, form a part for each list of brokers. All other routes form one part together.
//
// A forwarder that is given a *Router drives each part by itself, so that a slow endpoint holds up no other route.
// Applications have no use for the method, and it is not covered by the compatibility promise.
func (r *Router) Part(topic string) *Router {
	if r.parts == nil {
		return r
	}
	// A topic with no route goes to the first part, which refuses it as any would.
	return r.parts[max(0, r.routes.Index(topic))]
}

// partsByRoute returns the part of each route, or nil if all routes belong to one.
func partsByRoute(config Config) []*Router {
	groups := map[string][]Route{}
	for _, route := range config.Routes {
		name := config.partName(route)
		groups[name] = append(groups[name], route)
	}
	if len(groups) == 1 {
		return nil
	}
	routers := map[string]*Router{}
	for name, routes := range groups {
		routers[name] = newPart(Config{Brokers: config.Brokers, Routes: routes})
	}
	parts := make([]*Router, len(config.Routes))
	for i, route := range config.Routes {
		parts[i] = routers[config.partName(route)]
	}
	return parts
}

// partName is the same for the routes of one part, and differs between parts.
func (c Config) partName(route Route) string {
	if !slices.ContainsFunc(route.To, func(name string) bool { return c.Brokers[name].Traits().MaxSingleRequests > 0 }) {
		return ""
	}
	return fmt.Sprintf("%q", slices.Sorted(slices.Values(route.To)))
}
