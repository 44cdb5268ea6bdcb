package kafka_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

func TestMain(m *testing.M) { testenv.Main(m, kafkatest.URL("Example")) }

var underTest = tt.For(kafka.Open, kafka.OpenSubscriber, kafkatest.StockSubscriber)

func client(t *testing.T) sarama.Client {
	t.Helper()
	c, err := sarama.NewClient([]string{kafkatest.Shared(t).Address()}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func createTopic(t *testing.T, name string, partitions int32, maxBytes string) string {
	t.Helper()
	return createTopicOn(t, kafkatest.Shared(t), name, partitions, map[string]*string{"max.message.bytes": &maxBytes})
}

func topicOn(t *testing.T, server *kafkatest.Server, partitions int32) string {
	t.Helper()
	return createTopicOn(t, server, testenv.Name(), partitions, nil)
}

func createTopicOn(t *testing.T, server *kafkatest.Server, name string, partitions int32, settings map[string]*string) string {
	t.Helper()
	c, err := sarama.NewClient([]string{server.Address()}, nil)
	require.NoError(t, err)
	defer c.Close()
	admin, err := sarama.NewClusterAdminFromClient(c)
	require.NoError(t, err)
	detail := &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1, ConfigEntries: settings}
	require.NoError(t, admin.CreateTopic(name, detail, false))
	for partition := range partitions {
		testenv.WaitFor(t, "a leader", func() bool {
			_, err := c.GetOffset(name, partition, sarama.OffsetNewest)
			return err == nil
		})
	}
	return name
}

func newTopic(t *testing.T, partitions int32) string {
	t.Helper()
	return createTopic(t, testenv.Name(), partitions, "1048588")
}

func records(t *testing.T, topic string, partition int32) (found []*sarama.ConsumerMessage) {
	t.Helper()
	c := client(t)
	end, err := c.GetOffset(topic, partition, sarama.OffsetNewest)
	require.NoError(t, err)
	consumer, err := sarama.NewConsumerFromClient(c)
	require.NoError(t, err)
	reader, err := consumer.ConsumePartition(topic, partition, 0)
	require.NoError(t, err)
	defer reader.AsyncClose()
	for range end {
		select {
		case record := <-reader.Messages():
			found = append(found, record)
		case <-time.After(testenv.Patience):
			t.Fatal("no record arrived")
		}
	}
	return found
}

func TestBasics(t *testing.T) {
	underTest.Basics(t, kafkatest.Shared(t).URL(), kafkatest.Shared(t).Process)
}

func TestKeysGoWhereTheJavaClientPutsThem(t *testing.T) {
	// From BuiltInPartitioner.partitionForKey in kafka-clients 4.4.0, with 7 partitions.
	want := map[string]int32{
		"1": 2, "42": 3, "order-1001": 1, "a": 5, "ab": 0, "abc": 4, "abcd": 5, "주문-7": 0, "0198c0de-0000-7000-8000-000000000001": 3,
	}
	topic := newTopic(t, 7)
	publisher := underTest.Open(t, kafkatest.Shared(t).URL())
	for key := range want {
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, key, "")), nil)
	}
	got := map[string]int32{}
	for partition := range int32(7) {
		for _, record := range records(t, topic, partition) {
			got[string(record.Key)] = partition
			require.NotNil(t, record.Value, "an empty payload is no tombstone")
		}
	}
	require.Equal(t, want, got)
}

func TestOnlyATombstoneHasANullValue(t *testing.T) {
	topic := newTopic(t, 1)
	tombstone := func(key, payload string) transports.Message {
		m := tt.Message(topic, key, payload)
		m.Message.Metadata[outbox.HeaderContentType] = outbox.ContentTypeTombstone
		return m
	}
	outcomes := tt.Send(t, underTest.Open(t, kafkatest.Shared(t).URL()), tt.Message(topic, "a", ""), tombstone("a", ""), tombstone("b", "{}"))
	tt.RequireOutcomes(t, outcomes, nil, nil, transports.ErrRejected)
	stored := records(t, topic, 0)
	require.Len(t, stored, 2)
	require.Equal(t, [][]byte{{}, nil, []byte("a")}, [][]byte{stored[0].Value, stored[1].Value, stored[1].Key})

	_, messages := underTest.Subscribe(t, kafkatest.Shared(t).URL(), "c", topic)
	tt.Expect(t, messages, "")
	require.Equal(t, outbox.ContentTypeTombstone, tt.Next(t, messages).Metadata[outbox.HeaderContentType])
}

func TestAnOversizedRecordFailsAloneAndHoldsBackItsKey(t *testing.T) {
	topic := createTopic(t, testenv.Name(), 1, "5000")
	var messages []transports.Message
	var want []error
	var stored []string
	for i := range 100 {
		key, payload, outcome := strconv.Itoa(i%10), strconv.Itoa(i), error(nil)
		switch {
		case i == 43:
			payload, outcome = strings.Repeat("x", 6000), transports.ErrRejected
		case i > 43 && key == "3":
			outcome = transports.ErrNotSent
		default:
			stored = append(stored, payload)
		}
		messages, want = append(messages, tt.Message(topic, key, payload)), append(want, outcome)
	}
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, kafkatest.Shared(t).URL()), messages...), want...)
	var got []string
	for _, record := range records(t, topic, 0) {
		got = append(got, string(record.Value))
	}
	require.Equal(t, stored, got)
}

func TestAMissingTopicRefusesAloneUntilItIsCreated(t *testing.T) {
	present, missing := newTopic(t, 1), testenv.Name()
	publisher := underTest.Open(t, kafkatest.Shared(t).URL())
	outcomes := tt.Send(t, publisher, tt.Message(missing, "k", "{}"), tt.Message("not valid", "k", "{}"), tt.Message(present, "k", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrTopicRefused, transports.ErrTopicRefused, nil)
	require.ErrorContains(t, outcomes[0], "create the topic")
	createTopic(t, missing, 2, "5000")
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(missing, "k", "{}")), nil)
}

func TestEveryCodecIsRead(t *testing.T) {
	topic := newTopic(t, 1)
	codecs := []string{"gzip", "snappy", "LZ4", "zstd"}
	for _, codec := range codecs {
		publisher := underTest.Open(t, kafkatest.Shared(t).URL()+"?compression="+codec)
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", codec), tt.Message(topic, "k", codec)), nil, nil)
	}
	found := records(t, topic, 0)
	require.Len(t, found, 2*len(codecs))
	for i, record := range found {
		require.Equal(t, codecs[i/2], string(record.Value))
	}
}

func TestTheCallersClientIsUsedAndLeftOpen(t *testing.T) {
	c, topic := client(t), newTopic(t, 1)
	publisher, err := kafka.New(kafka.Config{Client: c})
	require.NoError(t, err)
	require.NoError(t, publisher.Ping(t.Context()))
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", "{}")), nil)
	require.NoError(t, publisher.Close())
	require.False(t, c.Closed())

	_, err = kafka.New(kafka.Config{})
	require.ErrorContains(t, err, "set either Brokers")
}

// One node cannot show what acks a request asks for, or have a partition without a leader.
func TestItAsksForAllReplicasAndReportsEachPartition(t *testing.T) {
	mock := sarama.NewMockBroker(t, 1)
	defer mock.Close()
	mock.SetHandlerByMap(map[string]sarama.MockResponse{
		"MetadataRequest": sarama.NewMockMetadataResponse(t).SetBroker(mock.Addr(), 1).
			SetBroker(testenv.UnusedAddress(t), 2).SetLeader("unreachable", 0, 2).
			SetLeader("fine", 0, 1).SetLeader("short", 0, 1).SetLeader("leaderless", 0, -1).SetLeader("forbidden", 0, 1),
		"ProduceRequest": sarama.NewMockProduceResponse(t).
			SetError("short", 0, sarama.ErrNotEnoughReplicas).SetError("forbidden", 0, sarama.ErrTopicAuthorizationFailed),
	})
	settings := kafka.NewSaramaConfig()
	settings.ApiVersionsRequest, settings.Producer.RequiredAcks = false, sarama.NoResponse
	publisher, err := kafka.New(kafka.Config{Brokers: []string{mock.Addr()}, Sarama: settings})
	require.NoError(t, err)
	defer publisher.Close()
	outcomes := tt.Send(t, publisher,
		tt.Message("short", "k", "{}"), tt.Message("leaderless", "k", "{}"), tt.Message("forbidden", "k", "{}"), tt.Message("fine", "k", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrPartitionUnavailable, transports.ErrPartitionUnavailable, transports.ErrTopicRefused, nil)
	outcomes = tt.Send(t, publisher, tt.Message("unreachable", "k", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrPartitionUnavailable)
	require.ErrorContains(t, outcomes[0], "advertised.listeners")
	var acks []sarama.RequiredAcks
	for _, exchange := range mock.History() {
		if request, ok := exchange.Request.(*sarama.ProduceRequest); ok {
			acks = append(acks, request.RequiredAcks)
		}
	}
	require.Equal(t, []sarama.RequiredAcks{sarama.WaitForAll}, acks)
}

func TestTLSAndSASL(t *testing.T) {
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	login := "outbox:" + servers.Password + "@"
	for _, mechanism := range []string{"", "plain", "SCRAM-SHA-256", "scram-sha-512"} {
		for _, url := range []string{
			"kafka://" + login + server.SASLAddress() + "?sasl=" + mechanism,
			"kafkas://" + login + server.TLSAddress() + "?cacertfile=" + server.CertificateFile() + "&sasl=" + mechanism,
		} {
			publisher := underTest.Open(t, url)
			require.NoError(t, errors.Join(publisher.Ping(t.Context()), tt.Send(t, publisher, tt.Message(topic, "k", "{}"))[0]))
			underTest.RequireRefused(t, strings.Replace(url, "@", "x@", 1), "check the user name, password and SASL mechanism")
		}
	}
	underTest.RequireRefused(t, "kafkas://"+login+server.TLSAddress(), "unknown authority")
	underTest.RequireRefused(t, "kafka://"+server.SASLAddress(), "needs TLS or SASL")
	underTest.RequireRefused(t, "kafka://"+server.TLSAddress(), "needs TLS or SASL")
	underTest.RequireRefused(t, "kafka://"+login+server.Address(), "does not offer that SASL mechanism")
	underTest.RequireRefused(t, "kafka://"+testenv.UnusedAddress(t), "connection refused")
	require.NoError(t, underTest.Open(t, "kafka://"+testenv.UnusedAddress(t)+", "+server.Address()+"/").Ping(t.Context()))
}
