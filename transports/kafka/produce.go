package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// partitionQueue holds one partition's records that have no outcome yet.
type partitionQueue struct {
	topic     string
	partition int32
	records   []*record
	sheet     *outcomes.Sheet
	// sending is how many records are in the request under way.
	sending int
	// maxRecords shrinks while a refused batch is searched for its culprit.
	maxRecords int
}

// produce sends rounds of one record batch per partition until all have an outcome.
func (p *Publisher) produce(ctx context.Context, leader *sarama.Broker, queues []*partitionQueue) {
	settings := p.client.Config()
	late := outcomes.Halfway(ctx)
	moved := map[string]bool{}
	for len(queues) > 0 && ctx.Err() == nil {
		request := &sarama.ProduceRequest{
			RequiredAcks: sarama.WaitForAll,
			Timeout:      int32(settings.Producer.Timeout.Milliseconds()), //nolint:gosec // Seconds, not weeks.
			Version:      3,
		}
		if settings.Version.IsAtLeast(sarama.V2_1_0_0) {
			request.Version = 7 // The first that allows zstd.
		}
		for _, queue := range queues {
			request.AddBatch(queue.topic, queue.partition, queue.nextBatch(settings))
		}
		response, err := p.request(leader, request, queues)
		for _, queue := range queues {
			if !queue.settle(response, err) {
				moved[queue.topic] = true
			} else if late() {
				queue.fail(transports.ErrNotSent)
			}
		}
		queues = slices.DeleteFunc(queues, func(queue *partitionQueue) bool { return len(queue.records) == 0 })
	}
	for topic := range moved {
		// The leader may have changed. If this fails, so will the next batch, which reports it.
		if isOutage(p.client.RefreshMetadata(topic)) {
			return
		}
	}
}

// request sends to one leader. In a cluster, one that cannot be reached is only its
// partitions' failure, and one that was slow to fail is left alone for a while, or
// every batch would wait for it.
func (p *Publisher) request(leader *sarama.Broker, request *sarama.ProduceRequest, queues []*partitionQueue) (*sarama.ProduceResponse, error) {
	var unreachable error
	if len(p.client.Brokers()) > 1 {
		unreachable = fmt.Errorf("%w: its leader at %s does not answer", transports.ErrPartitionUnavailable, leader.Addr())
		if p.avoided.has(leader.ID()) {
			return nil, unreachable
		}
		for _, queue := range queues {
			queue.presume(unreachable)
		}
	}
	began := time.Now()
	response, err := leader.Produce(request)
	if err == nil {
		return response, nil
	}
	_ = leader.Close() // So that the next call reconnects; it may be closed already.
	if unreachable == nil {
		return nil, err
	}
	p.avoided.add(leader.ID(), 3*time.Since(began))
	return nil, fmt.Errorf("%w: %w", unreachable, err)
}

// avoidedBrokers maps brokers' ids to when they may be tried again.
type avoidedBrokers struct{ until sync.Map }

func (a *avoidedBrokers) add(id int32, duration time.Duration) {
	a.until.Store(id, time.Now().Add(duration))
}

func (a *avoidedBrokers) has(id int32) bool {
	until, found := a.until.Load(id)
	return found && time.Now().Before(until.(time.Time))
}

func (q *partitionQueue) nextBatch(settings *sarama.Config) *sarama.RecordBatch {
	now := time.Now().Truncate(time.Millisecond)
	batch := &sarama.RecordBatch{
		Version: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, FirstTimestamp: now, MaxTimestamp: now,
		Codec: settings.Producer.Compression, CompressionLevel: settings.Producer.CompressionLevel,
		LastOffsetDelta: -1,
	}
	size := 0
	for _, r := range q.records[:min(len(q.records), q.maxRecords)] {
		if size += r.size; size > settings.Producer.MaxMessageBytes && len(batch.Records) > 0 {
			break
		}
		batch.LastOffsetDelta++
		// A new one each time, since sarama keeps a record's encoded length inside it.
		batch.Records = append(batch.Records, &sarama.Record{
			Key: r.key, Value: r.value, Headers: r.headers, OffsetDelta: int64(batch.LastOffsetDelta),
		})
	}
	q.sending = len(batch.Records)
	return batch
}

// settle applies the broker's answer, and reports whether the partition is working.
func (q *partitionQueue) settle(response *sarama.ProduceResponse, err error) bool {
	if err == nil {
		if block := response.GetBlock(q.topic, q.partition); block == nil {
			err = sarama.ErrIncompleteResponse
		} else if !errors.Is(block.Err, sarama.ErrNoError) {
			err = block.Err
		}
	}
	switch {
	case err == nil:
		for _, r := range q.records[:q.sending] {
			q.sheet.Set(nil, r.position)
		}
		q.records = q.records[q.sending:]
		q.maxRecords = 2 * q.sending
	case !isRecordFault(err):
		q.fail(classify(err))
		return false
	case q.sending > 1:
		// One bad record, or sheer size, fails its neighbours too.
		q.maxRecords = q.sending / 2
	default:
		q.rejectFirst(err)
	}
	return true
}

func (q *partitionQueue) rejectFirst(cause error) {
	culprit := q.records[0]
	q.sheet.Set(fmt.Errorf("%w: a record of about %d bytes; check the topic's max.message.bytes: %w",
		transports.ErrRejected, culprit.size, cause), culprit.position)
	q.records = slices.DeleteFunc(q.records[1:], func(r *record) bool {
		follows := string(r.key) == string(culprit.key)
		if follows {
			q.sheet.Set(transports.ErrNotSent, r.position)
		}
		return follows
	})
}

// presume sets the outcome that stands if the deadline comes first.
func (q *partitionQueue) presume(outcome error) {
	for _, r := range q.records {
		q.sheet.Set(outcome, r.position)
	}
}

func (q *partitionQueue) fail(outcome error) {
	q.presume(outcome)
	q.records = nil
}
