package kafka

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// minRequestBytes is the lowest [Config.MaxRequestBytes].
const minRequestBytes = 4096

// batchOverhead is the most bytes that a request spends on a record batch besides its records: the entries for the
// topic and the partition, the batch's header, and the compression codec's header.
func batchOverhead(topic string) int { return 128 + len(topic) }

// requestCapacity returns how many bytes of record batches fit in a request of maxRequestBytes. It allows for the
// request's header, and for compression, which makes random data a little longer.
func requestCapacity(maxRequestBytes int, clientID string) int {
	return maxRequestBytes - maxRequestBytes/128 - 64 - len(clientID)
}

// checkFits returns an error for a record that exceeds [Config.MaxRequestBytes] by itself. It goes by the size before
// compression, since that may save nothing.
func (p *Publisher) checkFits(topic string, r *record) error {
	if size := batchOverhead(topic) + r.size; size > p.capacity {
		return fmt.Errorf("it takes about %d bytes before compression, and max_request_bytes leaves room for %d",
			size, p.capacity)
	}
	return nil
}

// newRequest builds a produce request. It takes one record batch from each partition's queue in turn, until capacity
// bytes are used. It returns how many queues it included, and the request's approximate size. The first queue's first
// record is always included, whatever its size, so that every request makes progress.
func newRequest(
	settings *sarama.Config, queues []*partitionQueue, capacity int,
) (request *sarama.ProduceRequest, included, size int) {
	request = &sarama.ProduceRequest{
		RequiredAcks: sarama.WaitForAll,
		Timeout:      int32(settings.Producer.Timeout.Milliseconds()), //nolint:gosec // A timeout is far below int32's 24 days.
		Version:      3,
	}
	if settings.Version.IsAtLeast(sarama.V2_1_0_0) {
		request.Version = 7 // This is the first version of the request that allows zstd.
	}
	for _, queue := range queues {
		left := capacity - size - batchOverhead(queue.topic)
		if included > 0 && queue.records[0].size > left {
			break
		}
		batch, batchSize := queue.nextBatch(settings, min(left, settings.Producer.MaxMessageBytes))
		request.AddBatch(queue.topic, queue.partition, batch)
		included++
		size += batchOverhead(queue.topic) + batchSize
	}
	return request, included, size
}

// nextBatch returns a record batch of the queue's first records, and their size. It takes up to maxBytes and up to
// q.maxRecords, but at least one record. The records stay in the queue, counted by q.inFlight.
func (q *partitionQueue) nextBatch(settings *sarama.Config, maxBytes int) (batch *sarama.RecordBatch, size int) {
	now := time.Now().Truncate(time.Millisecond)
	batch = &sarama.RecordBatch{
		Version:          2,
		FirstTimestamp:   now,
		MaxTimestamp:     now,
		Codec:            settings.Producer.Compression,
		CompressionLevel: settings.Producer.CompressionLevel,
		LastOffsetDelta:  -1,
		// These three say that the producer is not idempotent.
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	for _, r := range q.records[:min(len(q.records), q.maxRecords)] {
		if size+r.size > maxBytes && len(batch.Records) > 0 {
			break
		}
		size += r.size
		batch.LastOffsetDelta++
		// A record that is sent again needs a new sarama.Record, because sarama caches the encoded length in it.
		batch.Records = append(batch.Records, &sarama.Record{
			Key: r.key, Value: r.value, Headers: r.headers, OffsetDelta: int64(batch.LastOffsetDelta),
		})
	}
	q.inFlight = len(batch.Records)
	return batch, size
}
