package e2e

import (
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports/brokers"
)

// readAll returns everything in a topic, which nothing may be writing to. It puts
// a marker behind the last message of every partition, and reads up to those.
func readAll(t *testing.T, url, topic string) (messages []*message.Message) {
	t.Helper()
	publisher, err := brokers.Open(url)
	require.NoError(t, err)
	defer publisher.Close()
	const markers = 64
	for i := range markers {
		marker := message.NewMessage("marker", nil)
		marker.Metadata.Set(outbox.HeaderAggregateID, strconv.Itoa(i))
		require.NoError(t, publisher.Publish(topic, marker))
	}
	next, stop := anyStock.Subscribe(t, url, topic)
	defer stop()
	for seen := 0; seen < markers; {
		if msg := next(); msg.UUID == "marker" {
			seen++
		} else {
			messages = append(messages, msg)
		}
	}
	return messages
}

// requireDelivered judges what a broker holds against a topic's history, whose events came from one writer.
func requireDelivered(t *testing.T, db *testenv.Database, url, topic string, events int, options history.Options) {
	t.Helper()
	records := []history.Record{{Kind: history.Committed}}
	const inOrder = " FROM outbox_history WHERE topic = $1 AND NOT discarded ORDER BY sequence"
	keys := testenv.Column[string](db, "SELECT aggregate_id"+inOrder, topic)
	for i, id := range testenv.Column[uuid.UUID](db, "SELECT id"+inOrder, topic) {
		records = append(records, history.Record{Kind: history.Enqueued, ID: id, Key: history.Key{AggregateID: keys[i]}})
	}
	for _, msg := range readAll(t, url, topic) {
		sequence, err := strconv.ParseInt(msg.Metadata[outbox.HeaderSequence], 10, 64)
		require.NoError(t, err)
		key := history.Key{AggregateID: msg.Metadata[outbox.HeaderAggregateID]}
		records = append(records, history.Record{Kind: history.Delivered, ID: uuid.MustParse(msg.UUID), Key: key, Sequence: sequence})
	}
	verdict := history.Check(records, options)
	require.NoError(t, verdict.Err())
	require.Equal(t, events, verdict.Delivered)
}
