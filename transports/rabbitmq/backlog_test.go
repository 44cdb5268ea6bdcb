package rabbitmq_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func megabyte(label string) string { return label + strings.Repeat(".", 1<<20) + label }

// prefetchMegabytes returns once a subscriber has taken this many messages of 1 MiB from the broker, and handled none.
func (topic testTopic) prefetchMegabytes(count int, settings transports.SubscriberConfig) <-chan *message.Message {
	topic.Helper()
	subscriber, publisher := topic.open(settings), underTest.Open(topic.T, topic.url)
	require.NoError(topic, subscriber.SubscribeInitialize(topic.name))
	for _, label := range numbered(count) {
		tt.Publish(topic.T, publisher, topic.name, "k", megabyte(label))
	}
	messages, err := subscriber.Subscribe(topic.Context(), topic.name)
	require.NoError(topic, err)
	topic.awaitReady(0)
	testenv.WaitFor(topic, "every message to arrive", func() bool {
		lag, err := subscriber.Lag(topic.Context(), "c", topic.name)
		return err == nil && lag == int64(count)
	})
	return messages
}

func expectMegabytes(t *testing.T, messages <-chan *message.Message, count int) {
	t.Helper()
	for _, label := range numbered(count) {
		msg := tt.Next(t, messages)
		if string(msg.Payload) != megabyte(label) {
			t.Fatalf("message %s has the wrong payload: %.10q, of %d bytes", label, msg.Payload, len(msg.Payload))
		}
		msg.Ack()
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test is not parallel, because it weighs the whole process.
func TestLargePrefetchedMessagesWaitOutsideMemory(t *testing.T) {
	for _, queueType := range []string{amqp.QueueTypeQuorum, amqp.QueueTypeClassic} {
		t.Run(queueType, func(t *testing.T) {
			topic, dir := newTopic(t, queueType), t.TempDir()
			t.Setenv("TMPDIR", dir)
			before := liveHeap()
			messages := topic.prefetchMegabytes(100, transports.SubscriberConfig{Consumer: "c", Concurrency: 8})
			require.Less(t, liveHeap()-before, int64(60<<20))
			files, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Empty(t, files, "a kill would leave these behind")
			expectMegabytes(t, messages, 100)
		})
	}
}

func TestWithoutATemporaryDirectoryLargeMessagesAreDeliveredWithAWarning(t *testing.T) {
	topic := newTopic(t, amqp.QueueTypeClassic)
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	var log testenv.Log
	logger := slog.New(slog.NewTextHandler(&log, nil))
	expectMegabytes(t, topic.prefetchMegabytes(45, transports.SubscriberConfig{Consumer: "c", Concurrency: 8, Logger: logger}), 45)
	require.Contains(t, log.Logged(), "set TMPDIR")
}
