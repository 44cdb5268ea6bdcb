package driver

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/broker/routes"
)

// Report holds a relay's current errors and its recent publishing delays. It is stored as JSON for
// status reports. Programs of other releases read that JSON, so fields may be added but not changed.
type Report struct {
	// BrokerError is the error's text while the broker is failing.
	BrokerError string `json:"broker_error,omitempty"`
	// DatabaseError is the error's text while the relay can still renew its lease (its claim to its
	// work) but cannot read or record events.
	DatabaseError string `json:"database_error,omitempty"`
	// Throttled gives the reason while events wait because the broker has asked the relay to slow down.
	Throttled string `json:"throttled,omitempty"`
	// Paused maps each topic that the broker refuses to the broker's reason.
	Paused map[string]string `json:"paused,omitempty"`
	// Lags has, for each topic, the times from enqueue to acknowledgement of the events that were
	// published in a recent period. Seconds is that period's length.
	Lags    map[string]Histogram `json:"lags,omitempty"`
	Seconds float64              `json:"seconds,omitempty"`
	// Setup is nil until a relay's first report, and for a relay of the first release.
	Setup *RelaySetup `json:"setup,omitempty"`
}

// RelaySetup is those of a relay's settings that a cut-over between brokers depends on.
type RelaySetup struct {
	// TopicPrefix is put before a topic's name, ahead of any routing.
	TopicPrefix string `json:"topic_prefix,omitempty"`
	// Routes is empty if the relay has a single broker and no router.
	Routes       routes.Table `json:"routes,omitempty"`
	KeepsHistory bool         `json:"keeps_history"`
}

// ForTenant returns the setup with a tenant's schema put in the topics' names.
func (s RelaySetup) ForTenant(schema string) RelaySetup {
	s.TopicPrefix, s.Routes = strings.ReplaceAll(s.TopicPrefix, routes.TenantPlaceholder, schema), slices.Clone(s.Routes)
	for i, route := range s.Routes {
		s.Routes[i] = route.ForTenant(schema)
	}
	return s
}

// NamesTenants reports whether the name of any topic at the brokers depends on the tenant.
func (s RelaySetup) NamesTenants() bool {
	hasPlaceholder := func(route routes.Route) bool { return strings.Contains(route.Rename, routes.TenantPlaceholder) }
	return strings.Contains(s.TopicPrefix, routes.TenantPlaceholder) || slices.ContainsFunc(s.Routes, hasPlaceholder)
}

// Destination returns a topic's name at the relay's brokers, and whether there are several of those.
// The name is empty if the relay has routes, and none for this topic.
func (s RelaySetup) Destination(topic string) (brokerTopic string, isMirrored bool) {
	route, isRouted := s.Routes.Find(s.TopicPrefix + topic)
	if !isRouted && len(s.Routes) > 0 {
		return "", false
	}
	return route.BrokerTopic(s.TopicPrefix + topic), route.IsMirror()
}

// Histogram counts durations in buckets that are 9% apart, and maps each bucket's number to its count.
// Relays report histograms because those of several relays can be added up, which percentiles cannot.
type Histogram map[int]int64

const bucketsPerDoubling = 8

// Add counts one duration.
func (h Histogram) Add(duration time.Duration) {
	h[int(math.Round(bucketsPerDoubling*math.Log2(max(float64(duration.Microseconds()), 1))))]++
}

// Merge adds another histogram's counts.
func (h Histogram) Merge(other Histogram) {
	for bucket, count := range other {
		h[bucket] += count
	}
}

// Count returns the number of durations.
func (h Histogram) Count() (total int64) {
	for _, count := range h {
		total += count
	}
	return total
}

// Quantile returns the time, in seconds, that a share of the durations (such as 0.95) do not exceed, or 0 if there are none.
func (h Histogram) Quantile(share float64) float64 {
	rest := share * float64(h.Count())
	for _, bucket := range slices.Sorted(maps.Keys(h)) {
		if rest -= float64(h[bucket]); rest <= 0 {
			return math.Exp2(float64(bucket)/bucketsPerDoubling) / 1e6
		}
	}
	return 0
}
