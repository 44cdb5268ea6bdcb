package target

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRoutingThatMixesTopicsIsRefused(t *testing.T) {
	for parameters, isRefused := range map[string]bool{
		"": false, "exchange=e": false, "exchange=e&routing_key=eu.{topic}.{event_type}": false,
		"exchange=e&routing_key={event_type}": true, "exchange=e&routing_key={topic}{event_type}": true, "exchange=e&bind=a": true,
	} {
		_, err := FromURL("amqp://host?" + parameters)
		require.Equal(t, isRefused, err != nil, parameters)
	}
}
