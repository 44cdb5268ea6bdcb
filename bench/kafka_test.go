package bench

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

// largestMessage leaves room for headers beside the largest legal payload.
const largestMessage = outbox.MaxPayloadBytes + 1<<20

type kafkaBroker struct{ *kafkatest.Server }

func startKafka(tb testing.TB) broker {
	return kafkaBroker{testenv.Own(tb, kafkatest.Start, fmt.Sprint("message.max.bytes=", largestMessage))}
}

type kafkaTopics struct {
	*ledger
	tb         testing.TB
	client     sarama.Client
	partitions int32
}

func (k kafkaBroker) open(tb testing.TB, l *ledger) topics {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks, config.Producer.Return.Successes, config.Producer.Partitioner = sarama.WaitForAll, true, sarama.NewMurmur2Partitioner
	config.Producer.Flush.Messages, config.Producer.Flush.Frequency, config.ChannelBufferSize = 1000, 5*time.Millisecond, 4096
	config.Consumer.Fetch.Default, config.Metadata.AllowAutoTopicCreation = 1<<20, false
	client, err := sarama.NewClient([]string{k.Address()}, config)
	require.NoError(tb, err)
	admin, err := sarama.NewClusterAdminFromClient(client)
	require.NoError(tb, err)
	t := kafkaTopics{l, tb, client, int32(max(1, 4/l.topics))}
	for _, topic := range l.topicNames {
		require.NoError(tb, admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: t.partitions, ReplicationFactor: 1}, false))
	}
	tb.Cleanup(func() {
		for _, topic := range l.topicNames {
			require.NoError(tb, admin.DeleteTopic(topic))
		}
		require.NoError(tb, admin.Close())
	})
	require.NoError(tb, testenv.Retry(tb.Context(), func() error {
		_, err := t.count()
		return errors.Join(err, client.RefreshMetadata(l.topicNames...))
	}))
	return t
}

func (t kafkaTopics) count() (count int, err error) {
	request := sarama.NewOffsetRequest(t.client.Config().Version)
	for _, topic := range t.topicNames {
		for partition := range t.partitions {
			request.AddBlock(topic, partition, sarama.OffsetNewest, 1)
		}
	}
	leader, err := t.client.Leader(t.topicNames[0], 0)
	if err != nil {
		return 0, err
	}
	response, err := leader.GetAvailableOffsets(request)
	if err != nil {
		return 0, err
	}
	for _, partitions := range response.Blocks {
		for _, block := range partitions {
			if !errors.Is(block.Err, sarama.ErrNoError) {
				return 0, block.Err
			}
			count += int(block.Offset)
		}
	}
	return count, nil
}

func (t kafkaTopics) stored() int {
	count, err := t.count()
	require.NoError(t.tb, err)
	return count
}

func (t kafkaTopics) consume(ctx context.Context) error {
	// On a connection of its own, where a waiting fetch holds up nothing else.
	consumer, err := sarama.NewConsumer([]string{t.client.Brokers()[0].Addr()}, t.client.Config())
	if err != nil {
		return err
	}
	defer consumer.Close()
	var readers sync.WaitGroup
	defer readers.Wait()
	for topic, name := range t.topicNames {
		for partition := range t.partitions {
			reader, err := consumer.ConsumePartition(name, partition, sarama.OffsetOldest)
			if err != nil {
				return unlessEnded(ctx, err)
			}
			context.AfterFunc(ctx, reader.AsyncClose)
			readers.Go(func() {
				for record := range reader.Messages() {
					header := func(name string) string {
						for _, h := range record.Headers {
							if string(h.Key) == name {
								return string(h.Value)
							}
						}
						return ""
					}
					t.delivered(topic, header(wmkafka.UUIDHeaderKey), header, record.Value)
				}
			})
		}
	}
	return nil
}

func (t kafkaTopics) pipeline(messages []transports.Message) func() {
	records := make([]*sarama.ProducerMessage, len(messages))
	producer, err := sarama.NewAsyncProducerFromClient(t.client)
	require.NoError(t.tb, err)
	for i, m := range messages {
		records[i], err = wmkafka.DefaultMarshaler{}.Marshal(m.Topic, m.Message)
		require.NoError(t.tb, err)
		records[i].Key = sarama.StringEncoder(m.Key)
	}
	return func() {
		go func() {
			for _, record := range records {
				producer.Input() <- record
			}
		}()
		for range records {
			select {
			case <-producer.Successes():
			case err := <-producer.Errors():
				t.tb.Fatal(err)
			}
		}
		require.NoError(t.tb, producer.Close())
	}
}
