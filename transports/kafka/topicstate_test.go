package kafka_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

// guarded creates topics by itself, with one partition. It lets the user "outbox" do only what an ACL allows.
var guarded = testenv.Share(kafkatest.Start, "auto.create.topics.enable=true", "num.partitions=1",
	"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS")

func loggingTo(log *testenv.Log) transports.SubscriberConfig {
	return transports.SubscriberConfig{Logger: slog.New(slog.NewTextHandler(log, nil))}
}

// commit sets the offset of a topic's first partition, for a group that has no members.
func commit(t *testing.T, group, topic string, offset int64, metadata string) {
	t.Helper()
	c := client(t)
	testenv.WaitFor(t, "the commit", func() bool {
		coordinator, err := c.Coordinator(group)
		if err != nil {
			return false
		}
		request := &sarama.OffsetCommitRequest{Version: 2, ConsumerGroup: group, ConsumerGroupGeneration: -1, RetentionTime: -1}
		request.AddBlock(topic, 0, offset, 0, metadata)
		response, err := coordinator.CommitOffset(request)
		return err == nil && response.Errors[topic][0] == sarama.ErrNoError
	})
}

func TestATopicThatIsDeletedAndCreatedAgainIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stops  bool
		logged string
	}{
		"while the consumer runs": {false, "it was deleted"},
		// Kafka drops the offsets with the topic, so a consumer that starts later cannot tell it from a new one.
		"while it is stopped": {true, "from its oldest record"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, topic := guarded.For(t), testenv.Name()
			admin, publisher := adminOf(t, server), underTest.Open(t, server.URL())
			var log testenv.Log
			subscriber, messages := underTest.SubscribeWith(t, server.URL(), topic, loggingTo(&log))
			tt.PublishNumbers(t, publisher, topic, 2, 1, 100)
			tt.ExpectNumbers(t, messages, 2, 100)
			awaitCommit(t, admin, "c"+topic, topic, 200)
			if c.stops {
				require.NoError(t, subscriber.Close())
			}
			loggedBefore := len(log.Logged())
			require.NoError(t, admin.DeleteTopic(topic))
			awaitCommit(t, admin, "c"+topic, topic, -1)
			tt.PublishNumbers(t, publisher, topic, 2, 1, 500)
			if c.stops {
				_, messages = underTest.SubscribeWith(t, server.URL(), topic, loggingTo(&log))
			}
			tt.ExpectNumbers(t, messages, 2, 500)
			awaitCommit(t, admin, "c"+topic, topic, 1000)
			require.Contains(t, log.Logged()[loggedBefore:], c.logged)
		})
	}
}

// A member that has not yet noticed the new topic can commit its old offset there, and then stop.
func TestAnOffsetCommittedForADeletedTopicIsNotTrusted(t *testing.T) {
	t.Parallel()
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	admin, publisher, group := adminOf(t, server), underTest.Open(t, server.URL()), "c"+topic
	subscriber, messages := underTest.Subscribe(t, server.URL(), group, topic)
	tt.Publish(t, publisher, topic, "k", "old", "older")
	tt.Expect(t, messages, "old", "older")
	metadata := awaitCommit(t, admin, group, topic, 2)
	require.NoError(t, subscriber.Close())
	require.NoError(t, admin.DeleteTopic(topic))
	awaitCommit(t, admin, group, topic, -1)
	createTopic(t, topic, 1, "1048588")
	tt.Publish(t, publisher, topic, "k", "1", "2", "3")
	commit(t, group, topic, 2, metadata)

	var log testenv.Log
	subscriber, messages = underTest.SubscribeWith(t, server.URL(), topic, loggingTo(&log))
	require.Equal(t, "1", string(tt.Next(t, messages).Payload))
	require.Contains(t, log.Logged(), "the committed offset is of a deleted topic")
	require.NoError(t, subscriber.Close())

	commit(t, group, topic, 2, metadata)
	tt.AwaitLag(t, publisher.(transports.LagReader), group, topic, 3)
	commit(t, group, topic, 2, "set by an operator")
	_, messages = underTest.Subscribe(t, server.URL(), group, topic)
	tt.Expect(t, messages, "3")
}

func TestAnOffsetPastTheEndIsReplaced(t *testing.T) {
	t.Parallel()
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	tt.Publish(t, underTest.Open(t, server.URL()), topic, "k", "1", "2")
	commit(t, "c"+topic, topic, 200, "")
	_, messages := underTest.Subscribe(t, server.URL(), "c"+topic, topic)
	tt.Expect(t, messages, "1", "2")
	awaitCommit(t, adminOf(t, server), "c"+topic, topic, 2)
}

func TestAddedPartitionsAreRead(t *testing.T) {
	t.Parallel()
	server, topic := kafkatest.Shared(t), newTopic(t, 1)
	// The group's leader, which is its first member, reads another topic.
	other := newTopic(t, 1)
	_, messages := underTest.Subscribe(t, server.URL(), "c"+topic, other)
	tt.Publish(t, underTest.Open(t, server.URL()), other, "k", "joined")
	tt.Expect(t, messages, "joined")
	var log testenv.Log
	_, messages = underTest.SubscribeWith(t, server.URL(), topic, loggingTo(&log))
	tt.Publish(t, underTest.Open(t, server.URL()), topic, "k", "before")
	tt.Expect(t, messages, "before")

	require.NoError(t, adminOf(t, server).CreatePartitions(topic, 7, nil, false))
	added, c := time.Now(), client(t)
	testenv.WaitFor(t, "the last partition", func() bool {
		_, err := c.GetOffset(topic, 6, sarama.OffsetNewest)
		return err == nil
	})
	tt.Publish(t, underTest.Open(t, server.URL()), topic, "a", "in partition 5")
	tt.Expect(t, messages, "in partition 5")
	require.Less(t, time.Since(added), 30*time.Second)
	require.Contains(t, log.Logged(), "it has 7 partitions, and had 1")
}
