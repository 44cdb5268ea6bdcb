package kafka_test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

// A real broker shows these states only for a moment, and by chance.
func TestPublishWaitsForALeaderAndResendsOnlyWhatFailed(t *testing.T) {
	t.Parallel()
	const onFirstPartition, onSecondPartition = "a", "d"
	stored, tooLarge := sarama.ErrNoError, sarama.ErrMessageSizeTooLarge
	for name, test := range map[string]struct {
		// answers are the first partition's and the second's, for each request. The last is repeated.
		answers  [][2]sarama.KError
		want     error
		requests int
	}{
		"a leader takes over": {answers: [][2]sarama.KError{{stored, sarama.ErrNotLeaderForPartition}, {tooLarge, stored}}, requests: 2},
		"the topic appears":   {answers: [][2]sarama.KError{{sarama.ErrUnknownTopicOrPartition, stored}, {stored, tooLarge}}, requests: 2},
		"a record is refused": {answers: [][2]sarama.KError{{tooLarge, sarama.ErrNotLeaderForPartition}}, want: transports.ErrRejected, requests: 1},
		"no leader comes":     {answers: [][2]sarama.KError{{stored, sarama.ErrNotLeaderForPartition}}, want: transports.ErrPartitionUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var responses []any
			for _, answer := range test.answers {
				responses = append(responses, sarama.NewMockProduceResponse(t).SetError("new", 0, answer[0]).SetError("new", 1, answer[1]))
			}
			mock := sarama.NewMockBroker(t, 1)
			defer mock.Close()
			mock.SetHandlerByMap(map[string]sarama.MockResponse{
				"MetadataRequest": sarama.NewMockMetadataResponse(t).SetBroker(mock.Addr(), 1).SetLeader("new", 0, 1).SetLeader("new", 1, 1),
				"ProduceRequest":  sarama.NewMockSequence(responses...),
			})
			settings := kafka.NewSaramaConfig()
			settings.ApiVersionsRequest = false
			publisher, err := kafka.New(kafka.Config{Brokers: []string{mock.Addr()}, Sarama: settings})
			require.NoError(t, err)
			defer publisher.Close()

			err = publisher.Publish("new", tt.Message("", onFirstPartition, "{}").Message, tt.Message("", onSecondPartition, "{}").Message)
			require.ErrorIs(t, err, test.want)
			requests := 0
			for _, exchange := range mock.History() {
				if _, ok := exchange.Request.(*sarama.ProduceRequest); ok {
					requests++
				}
			}
			if test.requests > 0 {
				require.Equal(t, test.requests, requests)
			}
		})
	}
}
