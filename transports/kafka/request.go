package kafka

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

// minRequestBytes is the lowest [Config.MaxRequestBytes].
const minRequestBytes = 4096

// batchOverhead is the most that a request spends on a record batch besides its records: the
// topic's entry, the partition's, the batch's header and a codec's.
func batchOverhead(topic string) int { return 128 + len(topic) }

// requestRoom returns how many bytes of record batches fit under a cap. It leaves room for the
// request's header, and for a codec that makes random data a little longer.
func requestRoom(maxRequestBytes int, clientID string) int {
	return maxRequestBytes - maxRequestBytes/128 - 64 - len(clientID)
}

// checkFits refuses a record that is over the cap by itself. Compression is not counted on.
func (p *Publisher) checkFits(topic string, r *record) error {
	if size := batchOverhead(topic) + r.size; size > p.room {
		return fmt.Errorf("it takes about %d bytes before compression, and max_request_bytes leaves room for %d", size, p.room)
	}
	return nil
}

// newRequest takes a record batch from each of the first queues, until room bytes are used. The
// first queue gets a record in whatever its size. It returns how many queues it took from.
func newRequest(settings *sarama.Config, queues []*partitionQueue, room int) (request *sarama.ProduceRequest, taken, size int) {
	request = &sarama.ProduceRequest{
		RequiredAcks: sarama.WaitForAll,
		Timeout:      int32(settings.Producer.Timeout.Milliseconds()), //nolint:gosec // Seconds, not weeks.
		Version:      3,
	}
	if settings.Version.IsAtLeast(sarama.V2_1_0_0) {
		request.Version = 7 // The first that allows zstd.
	}
	for _, queue := range queues {
		left := room - size - batchOverhead(queue.topic)
		if taken > 0 && queue.records[0].size > left {
			break
		}
		batch, batchSize := queue.nextBatch(settings, min(left, settings.Producer.MaxMessageBytes))
		request.AddBatch(queue.topic, queue.partition, batch)
		taken, size = taken+1, size+batchOverhead(queue.topic)+batchSize
	}
	return request, taken, size
}

// nextBatch returns the queue's first records, up to maxBytes but at least one, and their size.
func (q *partitionQueue) nextBatch(settings *sarama.Config, maxBytes int) (batch *sarama.RecordBatch, size int) {
	now := time.Now().Truncate(time.Millisecond)
	batch = &sarama.RecordBatch{
		Version: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, FirstTimestamp: now, MaxTimestamp: now,
		Codec: settings.Producer.Compression, CompressionLevel: settings.Producer.CompressionLevel,
		LastOffsetDelta: -1,
	}
	for _, r := range q.records[:min(len(q.records), q.maxRecords)] {
		if size+r.size > maxBytes && len(batch.Records) > 0 {
			break
		}
		size += r.size
		batch.LastOffsetDelta++
		// A new one each time, since sarama keeps a record's encoded length inside it.
		batch.Records = append(batch.Records, &sarama.Record{
			Key: r.key, Value: r.value, Headers: r.headers, OffsetDelta: int64(batch.LastOffsetDelta),
		})
	}
	q.sending = len(batch.Records)
	return batch, size
}
