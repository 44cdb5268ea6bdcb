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

// PublishBatch implements [transports.Transport].
//
// It writes produce requests itself. A partition stores a record batch whole or not
// at all, and the next is sent only after that, so what is stored is a prefix.
// Sarama's producer can store a record after failing the one before it.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(sheet *outcomes.Sheet) {
		byLeader := map[*sarama.Broker][]*partitionQueue{}
		var outage error
		for _, queue := range p.partition(messages, sheet) {
			if outage != nil {
				queue.fail(outage)
			} else if leader, err := p.leaderOf(queue); err != nil {
				queue.fail(classify(err))
				if isOutage(err) {
					outage = classify(err)
				}
			} else {
				byLeader[leader] = append(byLeader[leader], queue)
			}
		}
		var leaders sync.WaitGroup
		for leader, queues := range byLeader {
			leaders.Go(func() { p.produce(ctx, leader, queues) })
		}
		leaders.Wait()
	})
}

func (p *Publisher) leaderOf(queue *partitionQueue) (leader *sarama.Broker, err error) {
	err = redialing(func() (err error) {
		leader, err = p.client.Leader(queue.topic, queue.partition)
		return err
	})
	return leader, err
}

// redialing repeats a call of the client once if it met a closed connection. The broker closes
// idle ones, which the client notices only when it uses them, and then replaces.
func redialing(call func() error) error {
	if err := call(); !isDisconnect(err) {
		return err
	}
	return call()
}

// partition marshals the messages and sorts them into partitions.
func (p *Publisher) partition(messages []transports.Message, sheet *outcomes.Sheet) []*partitionQueue {
	type topicPartition struct {
		topic     string
		partition int32
	}
	queues := map[topicPartition]*partitionQueue{}
	topics, encoder := p.describe(messages), newEncoder(p.marshaler, len(messages))
	rejected := map[[2]string]bool{}
	partitioner := sarama.NewMurmur2Partitioner("")
	keyless := rand.Int32() //nolint:gosec // It only spreads load.
	for i, m := range messages {
		topic, key := topics[m.Topic], [2]string{m.Topic, m.Key}
		if topic.err != nil {
			sheet.Set(topic.err, i)
			continue
		}
		if rejected[key] {
			sheet.Set(transports.ErrNotSent, i)
			continue
		}
		marshaled, err := encoder.encode(m)
		if err == nil {
			err = p.checkFits(m.Topic, marshaled)
		}
		place := topicPartition{m.Topic, keyless % topic.partitions}
		if err == nil && m.Key != "" {
			place.partition, err = partitioner.Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(marshaled.key)}, topic.partitions)
		}
		if err != nil {
			rejected[key] = true
			sheet.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		if queues[place] == nil {
			queues[place] = &partitionQueue{topic: place.topic, partition: place.partition, sheet: sheet, maxRecords: len(messages)}
		}
		marshaled.position = i
		queues[place].records = append(queues[place].records, marshaled)
	}
	return slices.Collect(maps.Values(queues))
}

type topicInfo struct {
	partitions int32
	err        error
}

func (p *Publisher) describe(messages []transports.Message) map[string]topicInfo {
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
			err = redialing(func() (err error) {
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
