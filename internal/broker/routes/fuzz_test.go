package routes_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/broker/routes"
)

func FuzzARenamedTopicLeadsBackToItsRoute(f *testing.F) {
	for _, seed := range [][3]string{{"*", "", "a"}, {"order*", "shop.{topic}.{topic}", "orders"}, {"a", "fixed", "a"}} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, pattern, rename, topic string) {
		route := routes.Route{Topic: pattern, To: []string{"broker"}, Rename: rename}
		table := routes.Table{route}
		_, _ = table.FindByBrokerTopic(topic) // A name that no topic has must not make it panic.
		if topic == "" || !route.Matches(topic) || strings.Contains(topic, routes.Placeholder) {
			return
		}
		found, isFound := table.FindByBrokerTopic(route.BrokerTopic(topic))
		require.True(t, isFound)
		require.Equal(t, route, found)
	})
}
