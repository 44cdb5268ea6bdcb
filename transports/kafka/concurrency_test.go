package kafka_test

import (
	"context"
	"net"
	"testing"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

// dialer is a function as the proxy that sarama takes.
type dialer tt.Dial

func (dial dialer) Dial(network, address string) (net.Conn, error) {
	return dial(context.Background(), network, address)
}

func configThrough(server *kafkatest.Server, dial tt.Dial) kafka.Config {
	settings := kafka.NewSaramaConfig()
	settings.Net.Proxy.Enable, settings.Net.Proxy.Dialer = true, dialer(dial)
	return kafka.Config{Brokers: []string{server.Address()}, Sarama: settings}
}

func TestConcurrency(t *testing.T) {
	server := kafkatest.Shared(t)
	underTest.Concurrency(t, tt.Broker{
		URL: server.URL(), Process: server.Process,
		OpenThrough: func(dial tt.Dial, config transports.SubscriberConfig) (transports.Subscriber, error) {
			return kafka.NewSubscriber(configThrough(server, dial), config)
		},
	})
}

func TestWithConcurrencyARecordsKeyIsKeptWhateverTheUnmarshaler(t *testing.T) {
	topic, brokers := testenv.Name(), []string{kafkatest.Shared(t).Address()}
	createTopic(t, topic, 1, "1048588")
	producer, err := sarama.NewSyncProducer(brokers, nil)
	require.NoError(t, err)
	defer producer.Close()
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder("42")})
	require.NoError(t, err)

	subscriber, err := kafka.NewSubscriber(kafka.Config{Brokers: brokers, Marshaler: wmkafka.DefaultMarshaler{}},
		transports.SubscriberConfig{Consumer: topic, Concurrency: 2})
	require.NoError(t, err)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	require.Equal(t, "42", tt.Next(t, messages).Metadata["aggregate_id"])
}

func adminOf(t *testing.T, server *kafkatest.Server) sarama.ClusterAdmin {
	t.Helper()
	admin, err := server.Admin()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, admin.Close()) })
	return admin
}

// awaitCommit waits until a group's offset for a topic's first partition is the wanted one, and returns its metadata.
func awaitCommit(t *testing.T, admin sarama.ClusterAdmin, group, topic string, want int64) (metadata string) {
	t.Helper()
	testenv.WaitFor(t, "the commit", func() bool {
		response, err := admin.ListConsumerGroupOffsets(group, map[string][]int32{topic: {0}})
		require.NoError(t, err)
		metadata = response.GetBlock(topic, 0).Metadata
		return response.GetBlock(topic, 0).Offset == want
	})
	return metadata
}

func TestTheLowestUnfinishedOffsetIsCommittedAcrossGaps(t *testing.T) {
	t.Parallel()
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	admin, publisher := adminOf(t, server), underTest.Open(t, server.URL())
	_, messages := underTest.SubscribeWith(t, server.URL(), topic, transports.SubscriberConfig{Concurrency: 4})
	tt.Publish(t, publisher, topic, "a", "offset 0")
	first := tt.Next(t, messages)

	// An aborted record and its transaction's marker take the offsets 1 and 2.
	settings := sarama.NewConfig()
	settings.Producer.Idempotent, settings.Producer.Transaction.ID, settings.Net.MaxOpenRequests = true, topic, 1
	settings.Producer.RequiredAcks, settings.Producer.Return.Successes = sarama.WaitForAll, true
	producer, err := sarama.NewSyncProducer([]string{server.Address()}, settings)
	require.NoError(t, err)
	defer producer.Close()
	require.NoError(t, producer.BeginTxn())
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder("aborted")})
	require.NoError(t, err)
	require.NoError(t, producer.AbortTxn())
	c := client(t)
	testenv.WaitFor(t, "the marker", func() bool {
		end, err := c.GetOffset(topic, 0, sarama.OffsetNewest)
		return err == nil && end == 3
	})

	tt.Publish(t, publisher, topic, "b", "offset 3")
	second := tt.Next(t, messages)
	tt.Publish(t, publisher, topic, "c", "offset 4", "offset 5")
	tt.Expect(t, messages, "offset 4", "offset 5")
	awaitCommit(t, admin, "c"+topic, topic, 0)
	first.Ack()
	awaitCommit(t, admin, "c"+topic, topic, 3)
	second.Ack()
	awaitCommit(t, admin, "c"+topic, topic, 6)
}

func TestARebalanceTakesBackWhatIsInHand(t *testing.T) {
	t.Parallel()
	url, topic := kafkatest.Shared(t).URL(), newTopic(t, 1)
	_, messages := underTest.SubscribeWith(t, url, topic, transports.SubscriberConfig{Concurrency: 4})
	publisher := underTest.Open(t, url)
	tt.Publish(t, publisher, topic, "a", "handled", "in hand")
	tt.Expect(t, messages, "handled")
	inHand := tt.Next(t, messages)
	tt.Publish(t, publisher, topic, "b", "past it")
	tt.Expect(t, messages, "past it")

	// A member for another topic causes a rebalance, and leaves the partition with the first.
	underTest.Subscribe(t, url, "c"+topic, newTopic(t, 1))
	testenv.WaitFor(t, "the message to be taken back", func() bool { return inHand.Context().Err() != nil })
	again := []string{string(tt.Next(t, messages).Payload), string(tt.Next(t, messages).Payload)}
	require.ElementsMatch(t, []string{"in hand", "past it"}, again)
}
