package kafka_test

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

const producing, consuming = "producer_byte_rate", "consumer_byte_rate"

var kilobyte = strings.Repeat("x", 1000)

func kilobyteEvent(topic, key string, number int) outbox.Event {
	return outbox.Event{Topic: topic, AggregateID: key, Type: "filled", Payload: fmt.Appendf(nil, `"%06d%s"`, number, kilobyte)}
}

func named(kind sarama.QuotaEntityType, name string) sarama.QuotaEntityComponent {
	return sarama.QuotaEntityComponent{EntityType: kind, MatchType: sarama.QuotaMatchExact, Name: name}
}

// setQuota sets a quota, and waits until the doctor's check through url names it.
func setQuota(t *testing.T, url, key string, perSecond int, entity ...sarama.QuotaEntityComponent) {
	t.Helper()
	admin, err := kafkatest.Shared(t).Admin()
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.AlterClientQuotas(entity, sarama.ClientQuotasOp{Key: key, Value: float64(perSecond)}, false))
	publisher := underTest.Open(t, url)
	testenv.WaitFor(t, "the doctor to name the quota", func() bool {
		return strings.Contains(diagnose(t, publisher), fmt.Sprintf("%s=%d ", key, perSecond))
	})
}

func diagnose(t *testing.T, transport transports.Transport, topics ...string) string {
	t.Helper()
	return fmt.Sprintln(transports.Diagnose(t.Context(), transport, topics))
}

// throttledURL returns the URL of a client with a quota of its own.
func throttledURL(t *testing.T, key string, bytesPerSecond int) string {
	t.Helper()
	id := testenv.Name()
	url := kafkatest.Shared(t).URL() + "?client_id=" + id
	setQuota(t, url, key, bytesPerSecond, named(sarama.QuotaEntityClientID, id))
	return url
}

// relayUnderQuota commits waves of events of a kilobyte, each to a topic of its own and once the
// last has drained, and checks that the relay only slows down.
func relayUnderQuota(t *testing.T, bytesPerSecond int, publishTimeout time.Duration, waves ...int) {
	t.Helper()
	const partitions, keys = 2, 20
	db := testenv.NewDatabase(t)
	var topics []string
	for range waves {
		topics = append(topics, newTopic(t, partitions))
	}
	var log testenv.Log
	relay, err := forwarder.New(db.Store, underTest.Open(t, throttledURL(t, producing, bytesPerSecond)),
		forwarder.Config{PublishTimeout: publishTimeout, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	stop := testenv.Background(t, relay.Run)
	for wave, count := range waves {
		var events []outbox.Event
		for i := range count {
			events = append(events, kilobyteEvent(topics[wave], strconv.Itoa(i%keys), i))
		}
		db.Commit(events...)
		db.WaitUntilDrained()
	}
	stop()

	for wave, count := range waves {
		stored, last := 0, map[string]string{}
		for partition := range int32(partitions) {
			found := records(t, topics[wave], partition)
			stored += len(found)
			for _, record := range found {
				key, number := string(record.Key), string(record.Value[1:7])
				require.Less(t, last[key], number, "a duplicate, or out of order")
				last[key] = number
			}
		}
		require.Equal(t, count, stored)
	}
	require.Regexp(t, "WARN.*throttling.*quota", log.Logged())
	require.NotRegexp(t, "failed|paused|is back", log.Logged())
}

// Kafka lets ten seconds' worth through at once. The first wave is nearly twice that, so the second
// must wait for longer than the publish timeout, and for a topic that the client has yet to look up.
func TestARelaySlowsDownUnderAQuota(t *testing.T) {
	t.Parallel()
	relayUnderQuota(t, 25_000, 4*time.Second, 330, 50)
}

func TestPublishWaitsOutAQuota(t *testing.T) {
	t.Parallel()
	topic, publisher := newTopic(t, 1), underTest.Open(t, throttledURL(t, producing, 10_000))
	large := tt.Message(topic, "k", strings.Repeat(kilobyte, 190))
	tt.RequireOutcomes(t, tt.Send(t, publisher, large), nil)
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", "impatient")), transports.ErrThrottled)
	require.NoError(t, publisher.Publish(topic, message.NewMessage("patient", nil)))
	require.Len(t, records(t, topic, 0), 2)
}

// The second fetch is throttled for about ten seconds, which is longer than the session.
func TestAThrottledConsumerStaysInItsGroup(t *testing.T) {
	t.Parallel()
	topic, publisher := newTopic(t, 1), underTest.Open(t, kafkatest.Shared(t).URL())
	var payloads []string
	for i := range 19 {
		payloads = append(payloads, fmt.Sprint(i, strings.Repeat(kilobyte, 10)))
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", payloads[i])), nil)
	}
	config, err := kafka.ParseURL(throttledURL(t, consuming, 10_000))
	require.NoError(t, err)
	config.Sarama.Consumer.Group.Session.Timeout = 6 * time.Second // The least that Kafka allows.
	var log testenv.Log
	warnings := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	subscriber, err := kafka.NewSubscriber(config, transports.SubscriberConfig{Consumer: topic, Logger: warnings})
	require.NoError(t, err)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tt.Expect(t, messages, payloads...)
	require.NoError(t, subscriber.Close())
	require.Empty(t, log.Logged())
}

func TestTheDoctorNamesOnlyTheQuotaThatApplies(t *testing.T) {
	t.Parallel()
	server, id := kafkatest.Shared(t), testenv.Name()
	anonymous := server.URL() + "?client_id=" + id
	loggedIn := "kafka://outbox:" + servers.Password + "@" + server.SASLAddress() + "?client_id=" + id
	ofClient := named(sarama.QuotaEntityClientID, id)
	setQuota(t, anonymous, producing, 1_000_001, ofClient)
	anyUser := sarama.QuotaEntityComponent{EntityType: sarama.QuotaEntityUser, MatchType: sarama.QuotaMatchDefault}
	setQuota(t, loggedIn, producing, 1_000_002, ofClient, anyUser)
	setQuota(t, loggedIn, producing, 1_000_003, ofClient, named(sarama.QuotaEntityUser, "outbox"))
	require.NotRegexp(t, "1000001|1000002", diagnose(t, underTest.Open(t, loggedIn)))
	require.Regexp(t, "warning.*1000002", diagnose(t, underTest.Open(t, anonymous)))
	require.NotContains(t, diagnose(t, underTest.Open(t, server.URL())), "producer_byte_rate")
	require.Contains(t, diagnose(t, underTest.Open(t, throttledURL(t, consuming, 50_000))), "batch of over 500000 bytes")
	require.NotContains(t, diagnose(t, underTest.Open(t, throttledURL(t, consuming, 200_000))), "batch of over")
}
