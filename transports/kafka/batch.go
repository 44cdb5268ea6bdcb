package kafka

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// PublishBatch implements [transports.Transport]. It sends to the leaders of all the batch's partitions at once, and
// waits for all in-sync replicas.
//
// It writes the produce requests itself, because sarama's producer can store a record after failing the one before it.
// A partition stores a record batch whole or not at all, and is sent the next record batch only after it has answered,
// so a key's records are stored in order and without gaps.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		var sending sync.WaitGroup
		for leader, queues := range p.groupByLeader(p.partition(messages, collector)) {
			sending.Go(func() { p.produce(ctx, leader, queues) })
		}
		sending.Wait()
	})
}

// groupByLeader looks up the leader of each queue's partition, and fails the queues that have none. Once the cluster
// turns out to be down it fails the rest without asking, since each look-up would wait for the same time-out.
func (p *Publisher) groupByLeader(queues []*partitionQueue) map[*sarama.Broker][]*partitionQueue {
	byLeader := map[*sarama.Broker][]*partitionQueue{}
	var outage error
	for _, queue := range queues {
		if outage != nil {
			queue.fail(outage)
			continue
		}
		leader, err := p.leaderOf(queue)
		if err != nil {
			queue.fail(classify(err))
			if isOutage(err) {
				outage = classify(err)
			}
			continue
		}
		byLeader[leader] = append(byLeader[leader], queue)
	}
	return byLeader
}

func (p *Publisher) leaderOf(queue *partitionQueue) (leader *sarama.Broker, err error) {
	err = retryOnDisconnect(func() (err error) {
		leader, err = p.client.Leader(queue.topic, queue.partition)
		return err
	})
	return leader, err
}

// retryOnDisconnect makes a call of the sarama client, and repeats it once if it failed on a closed connection. Brokers
// close idle connections. The client notices that only when it next uses one, and opens a new one for the call after.
func retryOnDisconnect(call func() error) error {
	if err := call(); !isDisconnect(err) {
		return err
	}
	return call()
}

// partition encodes the messages, and returns them in one queue for each partition, in their original order. A message
// that cannot be sent joins no queue, and its outcome, the error that PublishBatch returns for it, is set here. If it
// was rejected, the later messages of its key are left out too, so that none is stored ahead of it.
func (p *Publisher) partition(messages []transports.Message, collector *outcomes.Collector) []*partitionQueue {
	type topicPartition struct {
		topic     string
		partition int32
	}
	queues := map[topicPartition]*partitionQueue{}
	topics := p.lookUpTopics(messages)
	encoder := newEncoder(p.marshaler, len(messages))
	rejected := map[[2]string]bool{}
	partitioner := sarama.NewMurmur2Partitioner("")
	// All of a topic's messages without a key go to one partition, which keeps their order. Each batch picks it afresh.
	keyless := rand.Int32() //nolint:gosec // The randomness only spreads load.
	for i, m := range messages {
		topic := topics[m.Topic]
		topicAndKey := [2]string{m.Topic, m.Key}
		if topic.err != nil {
			collector.Set(topic.err, i)
			continue
		}
		if rejected[topicAndKey] {
			collector.Set(transports.ErrNotSent, i)
			continue
		}
		marshaled, err := encoder.encode(m)
		if err == nil {
			err = p.checkFits(m.Topic, marshaled)
		}
		place := topicPartition{m.Topic, keyless % topic.partitions}
		if err == nil && m.Key != "" {
			keyed := &sarama.ProducerMessage{Key: sarama.ByteEncoder(marshaled.key)}
			place.partition, err = partitioner.Partition(keyed, topic.partitions)
		}
		if err != nil {
			rejected[topicAndKey] = true
			collector.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		if queues[place] == nil {
			queues[place] = &partitionQueue{
				topic: place.topic, partition: place.partition, collector: collector, maxRecords: len(messages),
			}
		}
		marshaled.position = i
		queues[place].records = append(queues[place].records, marshaled)
	}
	return slices.Collect(maps.Values(queues))
}

// topicInfo is a topic's number of partitions, or else the outcome that all its messages get.
type topicInfo struct {
	partitions int32
	err        error
}

// lookUpTopics returns an entry for each topic in the batch, from the client's cached metadata or else from the
// cluster.
func (p *Publisher) lookUpTopics(messages []transports.Message) map[string]topicInfo {
	topics := map[string]topicInfo{}
	var outage error
	for _, m := range messages {
		if _, known := topics[m.Topic]; known {
			continue
		}
		err := outage
		var partitions []int32
		if !isLegalName(m.Topic) {
			err = errIllegalName
		} else if err == nil {
			err = retryOnDisconnect(func() (err error) {
				partitions, err = p.client.Partitions(m.Topic)
				return err
			})
		}
		if err == nil && len(partitions) == 0 {
			err = sarama.ErrUnknownTopicOrPartition
		}
		if err != nil {
			topics[m.Topic] = topicInfo{err: classifyTopic(err)}
			if isOutage(err) {
				outage = err // Asking about each other topic would wait for the same time-out again.
			}
			continue
		}
		topics[m.Topic] = topicInfo{partitions: int32(len(partitions))} //nolint:gosec // Partition numbers are int32.
	}
	return topics
}
