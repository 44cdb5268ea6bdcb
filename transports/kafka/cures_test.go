package kafka_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func TestAnIllegalTopicNameGetsItsCauseAndCureEverywhere(t *testing.T) {
	t.Parallel()
	const cause, cure = "its name is illegal in Kafka", "rename the topic in a route"
	url, db := kafkatest.Shared(t).URL(), testenv.NewDatabase(t)
	publisher := underTest.Open(t, url)
	for _, topic := range []string{"order events", "..", strings.Repeat("t", 250)} {
		for _, said := range []string{tt.Send(t, publisher, tt.Message(topic, "k", "{}"))[0].Error(), diagnose(t, publisher, topic)} {
			require.Contains(t, said, cause)
			require.Contains(t, said, cure)
			require.NotContains(t, said, "create")
		}
		require.ErrorContains(t, underTest.OpenSubscriber(t, url, "c").SubscribeInitialize(topic), cause)
	}

	var log testenv.Log
	relay, err := forwarder.New(db.Store, publisher,
		forwarder.Config{TopicPrefix: "shop/", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	testenv.Background(t, relay.Run)
	db.Commit(testenv.Event("order", "k", "paid"))
	testenv.WaitFor(t, "the status to say why", func() bool {
		status, err := db.Store.Status(t.Context())
		require.NoError(t, err)
		return strings.Contains(status.Topics[0].PausedBecause, cure)
	})
	require.Contains(t, log.Logged(), cure)
}

func TestATopicsOwnRulesAreNamed(t *testing.T) {
	t.Parallel()
	server := kafkatest.Shared(t)
	publisher := underTest.Open(t, server.URL())
	compacted := createTopicOn(t, server, testenv.Name(), 1, map[string]*string{"cleanup.policy": new("compact")})
	keyless := tt.Send(t, publisher, tt.Message(compacted, "", "{}"))[0]
	require.ErrorIs(t, keyless, transports.ErrRejected)
	require.ErrorContains(t, keyless, "a compacted topic needs a key")

	// A record is too old for this topic as soon as a millisecond passes on its way.
	punctual := createTopicOn(t, server, testenv.Name(), 1, map[string]*string{"message.timestamp.before.max.ms": new("0")})
	var late error
	testenv.WaitFor(t, "a late record", func() bool {
		late = tt.Send(t, publisher, tt.Message(punctual, "k", "{}"))[0]
		return late != nil
	})
	require.ErrorIs(t, late, sarama.ErrInvalidTimestamp)
	require.ErrorIs(t, late, transports.ErrTopicRefused)
	require.ErrorContains(t, late, "this host's clock")
}
