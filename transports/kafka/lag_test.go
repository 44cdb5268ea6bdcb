package kafka_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

func TestLag(t *testing.T) {
	underTest.Lag(t, kafkatest.Shared(t).URL(), kafkatest.Shared(t).Process)
}

func TestTheLagKeepsItsConnectionsAndCountsFromTheOldestRecord(t *testing.T) {
	t.Parallel()
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	var dials atomic.Int64
	config := configThrough(server, func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	own, err := sarama.NewClient(config.Brokers, config.Sarama)
	require.NoError(t, err)
	defer own.Close()
	publisher, err := kafka.New(kafka.Config{Client: own})
	require.NoError(t, err)
	defer publisher.Close()
	tt.Publish(t, underTest.Open(t, server.URL()), topic, "k", "1", "2", "3")
	tt.AwaitLag(t, publisher, "c"+topic, topic, 3)
	dialed := dials.Load()
	require.NoError(t, adminOf(t, server).DeleteRecords(topic, map[int32]int64{0: 2}))
	tt.AwaitLag(t, publisher, "c"+topic, topic, 1)
	require.Equal(t, dialed, dials.Load())
}

func TestTheLagNeedsOnlyDescribeAndCreatesNoTopic(t *testing.T) {
	t.Parallel()
	server, topic := guarded.For(t), testenv.Name()
	admin := adminOf(t, server)
	allow := func(operation sarama.AclOperation, kind sarama.AclResourceType) {
		resource := sarama.Resource{ResourceType: kind, ResourceName: topic, ResourcePatternType: sarama.AclPatternPrefixed}
		acl := sarama.Acl{Principal: "User:outbox", Host: "*", Operation: operation, PermissionType: sarama.AclPermissionAllow}
		require.NoError(t, admin.CreateACLs([]*sarama.ResourceAcls{{Resource: resource, Acls: []*sarama.Acl{&acl}}}))
	}
	unlimited := underTest.Open(t, server.URL())
	tt.AwaitLag(t, unlimited.(transports.LagReader), topic, topic+"-missing", 0)
	tt.Publish(t, unlimited, topic, "k", "1", "2")

	url := "kafka://outbox:" + servers.Password + "@" + server.SASLAddress()
	limited := underTest.Open(t, url).(transports.LagReader)
	allow(sarama.AclOperationDescribe, sarama.AclResourceTopic)
	_, err := limited.Lag(t.Context(), topic, topic)
	require.ErrorContains(t, err, "allow this user Describe on the topic and on the consumer's group")
	allow(sarama.AclOperationDescribe, sarama.AclResourceGroup)
	tt.AwaitLag(t, limited, topic, topic, 2)

	allow(sarama.AclOperationRead, sarama.AclResourceTopic)
	allow(sarama.AclOperationRead, sarama.AclResourceGroup)
	_, messages := underTest.Subscribe(t, url, topic, topic)
	tt.Expect(t, messages, "1", "2")
	tt.AwaitLag(t, limited, topic, topic, 0)
	topics, err := admin.ListTopics()
	require.NoError(t, err)
	require.NotContains(t, topics, topic+"-missing")
}
