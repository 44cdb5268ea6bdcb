package rabbitmq

import (
	"net/url"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
)

// matchesWords is a topic exchange's rule: * stands for one word, and # for any number.
func matchesWords(pattern, key []string) bool {
	matched := make([]bool, len(key)+1) // matched[n] says whether the pattern so far matches the first n words.
	matched[0] = true
	for _, word := range pattern {
		next := make([]bool, len(matched))
		for n := range next {
			if word == "#" {
				next[n] = matched[n] || n > 0 && next[n-1]
			} else {
				next[n] = n > 0 && matched[n-1] && (word == "*" || word == key[n-1])
			}
		}
		matched = next
	}
	return matched[len(key)]
}

func FuzzASubscribersBindingMatchesEveryRoutingKey(f *testing.F) {
	f.Add("{topic}.{event_type}", "order", "order.placed", "1")
	f.Add("shop.v{aggregate_id}-{topic}.x", "a.b", "{topic}", "..")
	f.Fuzz(func(t *testing.T, template, topic, eventType, aggregateID string) {
		r, err := parseRouting(&urls.URL{Params: url.Values{"exchange": {"shop"}, "routing_key": {template}}})
		if err != nil {
			return
		}
		msg := message.NewMessage("id", nil)
		msg.Metadata[outbox.HeaderEventType] = eventType
		key, err := r.keyOf(transports.Message{Topic: topic, Key: aggregateID, Message: msg})
		if err != nil {
			require.ErrorIs(t, err, transports.ErrRejected)
			return
		}
		pattern := r.patternsFor(topic)[0]
		require.True(t, matchesWords(strings.Split(pattern, "."), strings.Split(key, ".")), "%q misses %q", pattern, key)
	})
}
