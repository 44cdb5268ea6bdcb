package redisstreams_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

// BenchmarkReadingAhead measures how fast a subscriber can feed an inbox that forms batches.
func BenchmarkReadingAhead(b *testing.B) {
	url, stream := redistest.Shared(b).URL(), testenv.Name()
	publisher, err := redisstreams.Open(url)
	require.NoError(b, err)
	defer publisher.Close()
	for published := 0; published < b.N; published += 1000 {
		batch := make([]transports.Message, 1000)
		for key := range batch {
			batch[key] = tt.Message(stream, strconv.Itoa(key), strings.Repeat("x", 200))
		}
		require.NoError(b, errors.Join(publisher.PublishBatch(b.Context(), batch)...))
	}
	subscriber, err := redisstreams.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "c"})
	require.NoError(b, err)
	defer subscriber.Close()
	b.ResetTimer()
	messages, err := subscriber.Subscribe(delivery.WithTerms(b.Context(), &delivery.Terms{PassThrough: true}), stream)
	require.NoError(b, err)
	for range b.N {
		(<-messages).Ack()
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
}
