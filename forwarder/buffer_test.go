package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func addAll(b *buffer, records ...driver.Record) (queue *keyQueue) {
	for _, record := range records {
		queue, _ = b.add(record, epoch, &outlet{})
	}
	return queue
}

func TestAPublishedEventIsSkippedByReadsUntilItIsRemoved(t *testing.T) {
	b := newBuffer(smallSizes, 1000)
	queue := addAll(&b, recordOf(keyA, 1, 10), recordOf(keyA, 2, 10))
	b.markPublished(queue, 2)
	require.False(t, b.hasUnpublished())
	require.ElementsMatch(t, []int64{1, 2}, b.readLimits(0).Skip)
	require.Equal(t, []int64{2}, b.readLimits(1).Skip)
	require.Equal(t, driver.Only(0), b.shards())

	b.remove(1)
	b.remove(2)
	require.Empty(t, b.readLimits(0).Skip)
	require.Zero(t, b.bytes)
	_, isNew := b.add(recordOf(keyA, 3, 10), epoch, &outlet{})
	require.True(t, isNew, "or else nobody would put the key in line again")
}

func TestTheBufferKeepsRoomForAWholeRead(t *testing.T) {
	byCount := newBuffer(smallSizes, 1000)
	for sequence := range int64(5) {
		require.True(t, byCount.hasRoom())
		byCount.add(recordOf(keyA, sequence, 1), epoch, &outlet{})
	}
	require.False(t, byCount.hasRoom())

	byBytes := newBuffer(smallSizes, 1000)
	byBytes.add(recordOf(keyA, 1, 750), epoch, &outlet{})
	require.True(t, byBytes.hasRoom())
	byBytes.add(recordOf(keyA, 2, 1), epoch, &outlet{})
	require.False(t, byBytes.hasRoom())
}

func TestDroppingSparesTheEventsInFlight(t *testing.T) {
	b := newBuffer(smallSizes, 1000)
	queue := addAll(&b, recordOf(keyA, 1, 10), recordOf(keyA, 2, 20))
	queue.beginFlight()
	b.dropUnsent(queue)
	require.Equal(t, []int64{1}, b.readLimits(0).Skip)
	require.Equal(t, []int64{1}, sequencesOf(queue.endFlight()))
	require.Equal(t, 10, b.bytes)
}

func TestTrimmingKeepsAKeysOldestEvents(t *testing.T) {
	for name, test := range map[string]struct {
		sizes []int
		kept  []int64
	}{
		"within its share":     {[]int{1, 1}, []int64{0, 1}},
		"too many events":      {[]int{1, 1, 1}, []int64{0, 1}},
		"too many bytes":       {[]int{200, 200}, []int64{0}},
		"one event, too large": {[]int{900}, []int64{0}},
	} {
		b := newBuffer(smallSizes, 1000)
		var queue *keyQueue
		for i, size := range test.sizes {
			queue, _ = b.add(recordOf(keyA, int64(i), size), epoch, &outlet{})
		}
		require.Equal(t, len(test.kept) < len(test.sizes), b.trim(queue), name)
		require.Equal(t, test.kept, sequencesOf(queue.events), name)
	}
}

func TestOnlyAFullBufferWithAPlaceholderIsBlockedByLocks(t *testing.T) {
	b := newBuffer(smallSizes, 1000)
	b.addPlaceholder(driver.Ref{Sequence: 1}, 0)
	require.False(t, b.isBlockedByLocks())
	b.add(recordOf(keyA, 2, 900), epoch, &outlet{})
	require.True(t, b.isBlockedByLocks())
	b.remove(1)
	require.False(t, b.isBlockedByLocks())
}
