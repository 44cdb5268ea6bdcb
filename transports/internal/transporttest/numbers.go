package transporttest

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
)

// PublishNumbers publishes the payloads from first to last for each of the keys "0", "1" and so on. The keys take turns.
func PublishNumbers(t *testing.T, publisher transports.Publisher, topic string, keys, first, last int) {
	t.Helper()
	// The first round is retried, since a new topic may refuse messages at first.
	for key := range keys {
		Publish(t, publisher, topic, strconv.Itoa(key), strconv.Itoa(first))
	}
	var batch []transports.Message
	for n := first + 1; n <= last; n++ {
		for key := range keys {
			batch = append(batch, Message(topic, strconv.Itoa(key), strconv.Itoa(n)))
		}
	}
	size := keys // A batch may have only one message of each key, unless the transport keeps order.
	if publisher.Traits().KeepsOrder {
		size = max(1, len(batch))
	}
	for part := range slices.Chunk(batch, size) {
		require.NoError(t, errors.Join(Send(t, publisher, part...)...))
	}
}

// ExpectNumbers checks that the next messages count from 1 to last for each of so many keys, and acknowledges them.
func ExpectNumbers(t *testing.T, messages <-chan *message.Message, keys, last int) {
	t.Helper()
	reached := map[string]int{}
	for range keys * last {
		msg := Next(t, messages)
		reached[keyOf(msg)]++
		require.Equal(t, strconv.Itoa(reached[keyOf(msg)]), string(msg.Payload), "key %s", keyOf(msg))
		msg.Ack()
	}
	require.Len(t, reached, keys)
}
