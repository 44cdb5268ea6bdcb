package target

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
)

type kafkaTarget struct{ config kafka.Config }

func kafkaBroker(url string) (Broker, error) {
	config, err := kafka.ParseURL(url)
	k := kafkaTarget{config}
	return Broker{
		Open: func(dial Dial) (transports.Transport, error) {
			return asInterface[transports.Transport](kafka.New(k.configWith(dial)))
		},
		OpenSubscriber: withoutConcurrency(k.openSubscriber), OpenConcurrentSubscriber: k.openSubscriber,
		CreateTopic: k.create, DeleteTopic: k.delete, Poison: oversize, Durability: k.durability,
	}, err
}

func (k kafkaTarget) openSubscriber(dial Dial, topic string, concurrency int) (message.Subscriber, error) {
	return asInterface[message.Subscriber](kafka.NewSubscriber(k.configWith(dial), consumerOf(topic, concurrency)))
}

// configWith returns a copy of the settings that connects through dial.
func (k kafkaTarget) configWith(dial Dial) kafka.Config {
	settings := *k.config.Sarama
	settings.Net.Proxy.Enable, settings.Net.Proxy.Dialer = true, dial
	k.config.Sarama = &settings
	return k.config
}

// withAdmin calls use with clients that last for that call. They connect directly, so no injected network fault affects them.
func (k kafkaTarget) withAdmin(use func(sarama.Client, sarama.ClusterAdmin) error) error {
	settings := *k.config.Sarama
	settings.Metadata.Full, settings.Metadata.AllowAutoTopicCreation = true, false
	client, err := sarama.NewClient(k.config.Brokers, &settings)
	if err != nil {
		return err
	}
	defer client.Close()
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	return use(client, admin)
}

// create makes a topic with the cluster's defaults. It waits until every partition has
// a leader, so that their election is not part of what is measured.
func (k kafkaTarget) create(ctx context.Context, topic string) error {
	return k.withAdmin(func(client sarama.Client, admin sarama.ClusterAdmin) error {
		if err := admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1}, false); err != nil {
			return err
		}
		_, err := backoff.Retry(ctx, func() (offset int64, _ error) {
			partitions, err := client.Partitions(topic)
			for i := 0; i < len(partitions) && err == nil; i++ {
				offset, err = client.GetOffset(topic, partitions[i], sarama.OffsetNewest)
			}
			return offset, err
		}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(time.Minute))
		return err
	})
}

func (k kafkaTarget) delete(_ context.Context, topic string) error {
	return k.withAdmin(func(_ sarama.Client, admin sarama.ClusterAdmin) error {
		if err := admin.DeleteTopic(topic); err != nil && !errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			return err
		}
		// The topic's consumer group has the topic's name. Deleting it fails while it lists a member that a
		// fault has cut off. Kafka later drops the group by itself, since its offsets have gone with the topic.
		_ = admin.DeleteConsumerGroup(topic)
		return nil
	})
}

func (k kafkaTarget) durability(_ context.Context, topic string) (found Durability, err error) {
	err = k.withAdmin(func(client sarama.Client, admin sarama.ClusterAdmin) error {
		partitions, partitionsErr := client.Partitions(topic)
		replicas, replicasErr := client.Replicas(topic, 0)
		resources := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic}}
		described, err := admin.DescribeConfigs(resources, sarama.DescribeConfigsOptions{})
		if err := errors.Join(partitionsErr, replicasErr, err); err != nil {
			return err
		}
		settings := map[string]string{}
		for _, resource := range described {
			if resource.ErrorCode != sarama.ErrNoError {
				return resource.ErrorCode
			}
			for _, entry := range resource.Configs {
				settings[entry.Name] = entry.Value
			}
		}
		inSync, _ := strconv.Atoi(settings["min.insync.replicas"]) // A missing setting counts as 1 below.
		found.Promise = fmt.Sprintf("not synced; on %d of %d replicas", max(1, min(len(replicas), inSync)), len(replicas))
		flush := "no flush on write"
		if settings["flush.messages"] == "1" {
			found.Promise, flush = synced, "flush.messages=1"
		}
		found.Settings = fmt.Sprintf("acks=all, %d partitions, replication factor %d, min.insync.replicas=%s, %s",
			len(partitions), len(replicas), settings["min.insync.replicas"], flush)
		return nil
	})
	return found, err
}
