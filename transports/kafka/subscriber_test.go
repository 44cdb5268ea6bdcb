package kafka_test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func TestSubscribing(t *testing.T) {
	underTest.Subscribing(t, kafkatest.Shared(t).URL(), kafkatest.Shared(t).Process, nil)
}

func TestASubscriberWaitsForItsTopicAndReadsStrangersRecords(t *testing.T) {
	topic := testenv.Name()
	subscriber := underTest.OpenSubscriber(t, kafkatest.Shared(t).URL(), topic)
	_, err := subscriber.Tail(t.Context(), topic, transports.TailOptions{})
	require.ErrorContains(t, err, "create the topic")
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)

	createTopic(t, topic, 1, "1048588")
	producer, err := sarama.NewSyncProducer([]string{kafkatest.Shared(t).Address()}, nil)
	require.NoError(t, err)
	defer producer.Close()
	for _, record := range []*sarama.ProducerMessage{
		{Topic: topic},
		{Topic: topic, Key: sarama.StringEncoder("42"), Headers: []sarama.RecordHeader{{Key: []byte("id"), Value: []byte("theirs")}}},
	} {
		_, _, err := producer.SendMessage(record)
		require.NoError(t, err)
	}
	bare := tt.Next(t, messages)
	require.Empty(t, bare.UUID)
	bare.Ack()
	keyed := tt.Next(t, messages)
	require.Equal(t, []string{"theirs", "42"}, []string{keyed.UUID, keyed.Metadata["aggregate_id"]})
}

func TestOnePartitionsMessageInHandHoldsUpNoOther(t *testing.T) {
	url, topic := kafkatest.Shared(t).URL(), newTopic(t, 7)
	_, messages := underTest.Subscribe(t, url, topic, topic)
	publisher := underTest.Open(t, url)
	tt.Publish(t, publisher, topic, "a", "stuck", "behind it")
	stuck := tt.Next(t, messages)
	tt.Publish(t, publisher, topic, "ab", "one", "two")
	tt.Expect(t, messages, "one", "two")
	stuck.Ack()
	tt.Expect(t, messages, "behind it")
}
