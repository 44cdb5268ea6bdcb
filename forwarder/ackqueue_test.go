package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

// testAckQueue has batches of four, and numbers its events from 1.
type testAckQueue struct {
	ackQueue
	sequence int64
}

func newTestAckQueue() *testAckQueue { return &testAckQueue{ackQueue: ackQueue{batchSize: 4}} }

func (q *testAckQueue) pushShards(shards ...int) {
	for _, shard := range shards {
		q.sequence++
		q.push([]*event{{Record: driver.Record{Ref: driver.Ref{Sequence: q.sequence}, Shard: shard}}})
	}
}

func (q *testAckQueue) takeAt(sinceEpoch time.Duration) (sequences []int64) {
	refs, _ := q.take(false, epoch.Add(sinceEpoch))
	for _, ref := range refs {
		sequences = append(sequences, ref.Sequence)
	}
	return sequences
}

func TestAShardIsWithOneAcknowledgerAtATime(t *testing.T) {
	q := newTestAckQueue()
	q.pushShards(0, 1, 0, 1)
	require.Equal(t, []int64{1, 3}, q.takeAt(0))
	q.pushShards(0)
	require.Equal(t, []int64{2, 4}, q.takeAt(time.Second))
	require.Empty(t, q.takeAt(2*time.Second))
	q.finish(0)
	require.Equal(t, []int64{5}, q.takeAt(3*time.Second))
}

func TestATrickleIsAcknowledgedInFewCommitsAndAFullBatchAtOnce(t *testing.T) {
	q := newTestAckQueue()
	q.pushShards(0)
	require.Len(t, q.takeAt(0), 1)
	q.finish(0)

	q.pushShards(0, 0)
	refs, retryAt := q.take(false, epoch)
	require.Empty(t, refs)
	require.Equal(t, epoch.Add(ackPause), retryAt)
	q.pushShards(0, 0, 0)
	require.Len(t, q.takeAt(0), 4)
	q.finish(0)

	refs, _ = q.take(true, epoch)
	require.Len(t, refs, 1, "the reader needs the room")
}

func TestALockedRowIsTriedAgainLaterAndOnceMoreAtTheEnd(t *testing.T) {
	q := newTestAckQueue()
	q.pushShards(0)
	locked := q.waiting[0]
	meetLock := func() {
		q.finish(0)
		q.pushLocked(locked)
	}
	q.takeAt(0)
	meetLock()
	refs, retryAt := q.take(false, epoch.Add(lockedRowPause/2))
	require.Empty(t, refs)
	require.Equal(t, epoch.Add(ackPause+lockedRowPause), retryAt)
	require.Equal(t, []int64{1}, q.takeAt(ackPause+lockedRowPause))

	meetLock()
	end := 2*ackPause + lockedRowPause
	q.close(epoch.Add(end))
	require.Equal(t, []int64{1}, q.takeAt(end))
	require.False(t, q.retriesLocked())
}

func TestARelayThatStopsAcknowledgesWithoutAPause(t *testing.T) {
	q := newTestAckQueue()
	q.pushShards(0)
	q.takeAt(0)
	q.pushShards(1)
	require.Empty(t, q.takeAt(0))
	q.close(epoch)
	require.Equal(t, []int64{2}, q.takeAt(0))
}

func TestTheEndOfABacklogIsAcknowledgedSoon(t *testing.T) {
	q := &testAckQueue{ackQueue: ackQueue{batchSize: largeAck}}
	q.pushShards(make([]int, largeAck+1)...)
	require.Len(t, q.takeAt(0), largeAck)
	q.finish(0)
	require.Len(t, q.takeAt(shortAckPause), 1)
}
