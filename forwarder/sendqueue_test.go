package forwarder

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

// pushTopics pushes a key with one event for each letter, which is the key's topic.
func pushTopics(q *sendQueue, topics string) {
	for _, topic := range topics {
		q.push(queueOf(driver.Key{Topic: string(topic)}, 1))
	}
}

// nextTopics returns the topic of each event of the next batch.
func nextTopics(q *sendQueue) (topics string) {
	if b, _ := q.next(epoch); b != nil {
		for _, e := range b.events {
			topics += e.Topic
		}
	}
	return topics
}

func TestABacklogGoesTopicByTopicAndStarvesNone(t *testing.T) {
	q := newSendQueue(nil, 4, 100, false)
	pushTopics(&q, "abababab")
	require.Equal(t, "aaaa", nextTopics(&q))
	pushTopics(&q, "aaaa")
	require.Equal(t, "bbbb", nextTopics(&q))
	require.Equal(t, "aaaa", nextTopics(&q))
}

func TestABatchIsSharedByWeightAndNoRoomGoesUnused(t *testing.T) {
	q := newSendQueue(map[string]TopicConfig{"w": {Weight: 3}}, 4, 100, false)
	pushTopics(&q, "aaaaawwww")
	require.Equal(t, "awww", nextTopics(&q))
	require.Equal(t, "awaa", nextTopics(&q))
}

func TestBatchesOfOneEventTakeTurnsByWeight(t *testing.T) {
	q := newSendQueue(map[string]TopicConfig{"w": {Weight: 3}}, 1, 100, false)
	pushTopics(&q, "aaaawwwwww")
	var order strings.Builder
	for range 11 {
		if b, _ := q.next(epoch); b != nil {
			require.Len(t, b.events, 1)
			order.WriteString(b.events[0].queue.key.Topic)
		}
	}
	require.Equal(t, "wawwwawwaa", order.String())
}

func TestAKeyHasManyEventsInABatchOnlyIfTheTransportKeepsOrder(t *testing.T) {
	for keepsOrder, sent := range map[bool][]int64{false: {1}, true: {1, 2, 3, 4}} {
		q := newSendQueue(nil, 4, 100, keepsOrder)
		q.push(queueOf(keyA, 1, 2, 3, 4, 5))
		b, _ := q.next(epoch)
		require.Equal(t, sent, sequencesOf(b.events))
		require.Empty(t, nextTopics(&q), "the key is in flight")
	}
}

func TestSuspectsGoFirstInOneSmallBatchAtATime(t *testing.T) {
	q := newSendQueue(nil, 4, 100, false)
	pushTopics(&q, "aa")
	for range 3 {
		suspect := queueOf(driver.Key{Topic: "s"}, 1)
		suspect.suspicion.maxBatch = 2
		q.push(suspect)
	}
	first, _ := q.next(epoch)
	require.Len(t, first.events, 2)
	require.Equal(t, "aa", nextTopics(&q))
	q.finish(first)
	require.Equal(t, "s", nextTopics(&q))
}

func TestADelayedKeyWaitsForItsTime(t *testing.T) {
	q := newSendQueue(nil, 4, 100, false)
	q.pushAt(queueOf(keyA, 1), epoch.Add(time.Second))
	b, retryAt := q.next(epoch)
	require.Nil(t, b)
	require.Equal(t, epoch.Add(time.Second), retryAt)
	b, _ = q.next(retryAt)
	require.Equal(t, []int64{1}, sequencesOf(b.events))
}
