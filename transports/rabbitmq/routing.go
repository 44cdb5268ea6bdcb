package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
)

// By default each topic has a fanout exchange of its own. With a URL such as
//
//	amqp://host?exchange=shop&routing_key={topic}.{event_type}
//
// every topic goes to one exchange that somebody else has declared, and its bindings decide which queues get an event.
// An order's events keep their order across routing keys, because the next is sent only once the last is confirmed.

// routingParameters are the URL's parameters that this file reads.
var routingParameters = []string{"exchange", "routing_key", "unroutable", "bind"}

// The placeholders of a routing key.
const (
	topicPlaceholder     = "{topic}"
	typePlaceholder      = "{event_type}"
	aggregatePlaceholder = "{aggregate_id}"
)

// placeholder matches those, and what somebody may have meant for one.
var placeholder = regexp.MustCompile(`\{[^{}]*\}|[{}]`)

// routing is how events go through an exchange that exists. Without such an exchange, the *routing is nil.
type routing struct {
	exchange string
	// key is the template of routing keys, and patterns are the templates of a subscriber's bindings.
	key             string
	patterns        []string
	hasOwnPatterns  bool
	skipsUnroutable bool
	// onlyTopic is the one topic that a subscriber may read, if its patterns do not tell topics apart.
	onlyTopic atomic.Pointer[string]
}

// parseRouting returns nil for a URL that names no exchange.
func parseRouting(u *urls.URL) (*routing, error) {
	r := &routing{exchange: strings.TrimSpace(u.Params.Get("exchange")), key: topicPlaceholder}
	if r.exchange == "" {
		if slices.ContainsFunc(routingParameters, u.Params.Has) {
			return nil, errors.New("the URL's routing_key, unroutable and bind need an exchange's name; add exchange=NAME")
		}
		return nil, nil //nolint:nilnil // The default topology has no routing.
	}
	if u.Params.Has("routing_key") {
		r.key = strings.TrimSpace(u.Params.Get("routing_key"))
	}
	unroutable := cmp.Or(strings.ToLower(u.Params.Get("unroutable")), "dead")
	r.skipsUnroutable = unroutable == "skip"
	r.patterns = []string{patternOf(r.key)}
	if r.hasOwnPatterns = u.Params.Has("bind"); r.hasOwnPatterns {
		r.patterns = strings.Split(u.Params.Get("bind"), ",")
	}
	switch {
	case len(r.exchange) > maxShortString || !hasOnly(r.exchange):
		return nil, fmt.Errorf("the URL's exchange must be one name, of up to %d bytes and with no placeholder", maxShortString)
	case !hasOnly(r.key, topicPlaceholder, typePlaceholder, aggregatePlaceholder):
		return nil, errors.New("the URL's routing_key has an unknown placeholder; use {topic}, {event_type} or {aggregate_id}")
	case strings.Contains(r.key+u.Params.Get("bind"), "${"):
		return nil, errors.New("a placeholder in the URL's routing_key or bind takes no $; write it as {topic}")
	case !hasOnly(strings.Join(r.patterns, ","), topicPlaceholder):
		return nil, errors.New("the URL's bind may have only the placeholder {topic}; " +
			"write * for any word, and %23 for any words")
	case unroutable != "dead" && !r.skipsUnroutable:
		return nil, errors.New("the URL's unroutable must be dead or skip")
	}
	return r, nil
}

func hasOnly(template string, known ...string) bool {
	isUnknown := func(found string) bool { return !slices.Contains(known, found) }
	return !slices.ContainsFunc(placeholder.FindAllString(template, -1), isUnknown)
}

// patternOf returns the pattern of a topic exchange that matches every routing key of a
// template. An event's type or aggregate id may have dots, and so be any number of words.
func patternOf(template string) string {
	words := strings.Split(template, ".")
	for i, word := range words {
		if strings.Contains(word, typePlaceholder) || strings.Contains(word, aggregatePlaceholder) {
			words[i] = "#"
		}
	}
	return strings.Join(words, ".")
}

// applyTo has a configuration use the exchange for every topic, and never declare it.
func (r *routing) applyTo(config *wmamqp.Config) {
	config.Exchange.GenerateName = func(string) string { return r.exchange }
	config.Exchange.Type = amqp.ExchangeTopic // Whichever kind it is, its bindings may select among its messages.
	config.TopologyBuilder = existingExchange{config.TopologyBuilder}
}

// existingExchange declares no exchange. If a missing one were declared as a fanout, its owner
// could not declare it as it should be.
type existingExchange struct{ wmamqp.TopologyBuilder }

func (existingExchange) ExchangeDeclare(*amqp.Channel, string, wmamqp.Config) error { return nil }

// keyOf returns a message's routing key. The error wraps [transports.ErrRejected].
func (r *routing) keyOf(m transports.Message) (string, error) {
	// One pass keeps a placeholder in an event's own text from being filled in too.
	key := placeholder.ReplaceAllStringFunc(r.key, func(name string) string {
		switch name {
		case topicPlaceholder:
			return m.Topic
		case typePlaceholder:
			return m.Message.Metadata[outbox.HeaderEventType]
		}
		return m.Key
	})
	if len(key) > maxShortString {
		return "", fmt.Errorf("%w: its routing key has %d bytes, and the limit is %d; shorten the URL's routing_key",
			transports.ErrRejected, len(key), maxShortString)
	}
	return key, nil
}

// outcomeOfUnroutable is the outcome of a message that no binding has matched. Pausing its topic would stop those that are bound.
func (r *routing) outcomeOfUnroutable(routingKey string) error {
	if r.skipsUnroutable {
		return nil
	}
	return fmt.Errorf("%w: no queue is bound to exchange %q for the routing key %q; bind one and retry the event, "+
		"or add unroutable=skip to the URL", transports.ErrRejected, r.exchange, routingKey)
}

// patternsFor returns the keys by which a subscriber of a topic binds its queue.
func (r *routing) patternsFor(topic string) (patterns []string) {
	for _, pattern := range r.patterns {
		patterns = append(patterns, strings.ReplaceAll(strings.TrimSpace(pattern), topicPlaceholder, topic))
	}
	return patterns
}

// admit refuses a subscription to a second topic, if a pattern is the same for all topics. Both queues would get an event,
// and an inbox would drop the copy that came second, although only that one's handler may know the event's type.
func (r *routing) admit(topic string) error {
	isShared := func(pattern string) bool { return !strings.Contains(pattern, topicPlaceholder) }
	if !slices.ContainsFunc(r.patterns, isShared) {
		return nil
	}
	if r.onlyTopic.CompareAndSwap(nil, &topic); *r.onlyTopic.Load() == topic {
		return nil
	}
	return fmt.Errorf("rabbitmq: the topics %q and %q would get the same events; "+
		"open a subscriber for each, with a bind of its own in the URL", *r.onlyTopic.Load(), topic)
}
