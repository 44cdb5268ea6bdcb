package natsexample_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/target"
	natsexample "github.com/outbox/outbox/examples/nats"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

func TestConformance(t *testing.T) {
	// Start your servers in your own way: these two helpers are this repository's.
	database, server := testenv.Own(t, servers.StartPostgres), testenv.Own(t, servers.StartNATS)
	admin, err := natsexample.Connect(server.URL())
	require.NoError(t, err)
	defer admin.Close()

	results := conformance.Run(t, conformance.Config{
		DatabaseURL: database.URL("postgres"),
		Broker: target.Broker{
			Open: func(dial target.Dial) (transports.Transport, error) {
				return natsexample.Connect(server.URL(), nats.SetCustomDialer(dial))
			},
			OpenSubscriber: func(dial target.Dial, _ string) (message.Subscriber, error) {
				return natsexample.Connect(server.URL(), nats.SetCustomDialer(dial))
			},
			CreateTopic: admin.CreateTopic,
			Poison:      func(event *outbox.Event) { event.Payload, event.ContentType = make([]byte, 2<<20), "image/png" },
		},
		Faults:   target.Faults{KillBroker: server.Crash, KillDatabase: database.Crash},
		Events:   200,
		Parallel: 8,
	})
	for _, result := range results {
		require.Equal(t, result.Scenario == "leader killed", result.Status == conformance.NotRun, "%s: %s", result.Scenario, result.Reason)
	}
}
