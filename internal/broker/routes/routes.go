// Package routes works out where a table of routes sends a topic. A router publishes by such a table, and a relay
// reports it, so that the tools which prepare and check a cut-over come to the same answers as the router.
package routes

import (
	"cmp"
	"slices"
	"strings"
)

// Placeholder stands for a topic's original name in [Route.Rename].
const Placeholder = "{topic}"

// TenantPlaceholder stands for a tenant's schema, in [Route.Rename] and in a relay's topic prefix.
const TenantPlaceholder = "{tenant}"

// Route has the fields of routing.Route, which describes them, and converts from it.
// Relays store it as JSON, which programs of other releases read, so fields may be added but not changed.
type Route struct {
	Topic  string   `json:"topic"`
	To     []string `json:"to"`
	Rename string   `json:"rename,omitempty"`
}

// Matches reports whether the route takes a topic that no earlier route has taken.
func (r Route) Matches(topic string) bool {
	prefix, isPattern := strings.CutSuffix(r.Topic, "*")
	return topic == r.Topic || isPattern && strings.HasPrefix(topic, prefix)
}

// IsMirror reports whether the route goes to several brokers.
func (r Route) IsMirror() bool { return len(r.To) > 1 }

// BrokerTopic returns the name that a topic has at the route's brokers.
func (r Route) BrokerTopic(topic string) string {
	if r.Rename == "" {
		return topic
	}
	return strings.ReplaceAll(r.Rename, Placeholder, topic)
}

// ForTenant returns the route with a tenant's schema put in.
func (r Route) ForTenant(schema string) Route {
	r.Rename = strings.ReplaceAll(r.Rename, TenantPlaceholder, schema)
	return r
}

// Table is routes in the order in which they are tried.
type Table []Route

// Find returns the first route that matches a topic. If there is none, it returns the zero
// Route, which goes to no broker and renames nothing, and false.
func (t Table) Find(topic string) (Route, bool) {
	if i := t.Index(topic); i >= 0 {
		return t[i], true
	}
	return Route{}, false
}

// Index returns the position of the first route that matches a topic, or -1.
func (t Table) Index(topic string) int {
	return slices.IndexFunc(t, func(route Route) bool { return route.Matches(topic) })
}

// FindByBrokerTopic returns the first route that gives some topic this name at its brokers, and whether there is one.
func (t Table) FindByBrokerTopic(name string) (Route, bool) {
	for _, route := range t {
		rename := cmp.Or(route.Rename, Placeholder)
		if rename == name && !strings.Contains(rename, Placeholder) {
			return route, true
		}
		// Whatever the name has beyond the route's fixed text is shared evenly among the placeholders.
		fixed := strings.Split(rename, Placeholder)
		spare := len(name) - len(strings.Join(fixed, ""))
		if len(fixed) == 1 || spare <= 0 {
			continue
		}
		topic := name[len(fixed[0]):][:spare/(len(fixed)-1)]
		if taker, _ := t.Find(topic); taker.Topic == route.Topic && route.BrokerTopic(topic) == name {
			return route, true
		}
	}
	return Route{}, false
}
