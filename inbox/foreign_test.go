package inbox_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func withID(id, label string) *message.Message { return message.NewMessage(id, []byte(label)) }

// A consumer of schema 1 records an id that is no UUID like this, whatever its topic.
const recordAsVersion1 = "INSERT INTO outbox_inbox (consumer, id) VALUES ('inventory', $1) ON CONFLICT DO NOTHING"

func version1ID(id string) uuid.UUID { return uuid.NewSHA1(uuid.Nil, []byte(id)) }

func TestAnIDThatIsNoUUIDCountsOnlyWithinItsTopic(t *testing.T) {
	for _, batchSize := range []int{1, 4} {
		t.Run("", func(t *testing.T) {
			r, ours := newRig(t), uuid.NewString()
			in := r.inbox(inbox.Config{})
			r.Exec(recordAsVersion1, version1ID("old"))
			for _, name := range []string{"order", "renamed.order"} {
				from := newStream(0, withID("1", "1 of "+name), withID("old", "handled before the upgrade"), withID(ours, "ours"), withID("2", "2 of "+name),
					withID("1", "a copy"))
				testenv.Background(t, func(ctx context.Context) error {
					return in.ConsumeBatches(ctx, from, name, inbox.BatchConfig{Size: batchSize}, forEach(apply))
				})
				from.awaitAcks(t)
			}
			r.requireEffects("1 of order", "ours", "2 of order", "1 of renamed.order", "2 of renamed.order")
			require.Zero(t, r.Count("outbox_parked"))
			taken, err := r.Pool.Exec(t.Context(), recordAsVersion1, version1ID("1"))
			require.NoError(t, err)
			require.Zero(t, taken.RowsAffected(), "a consumer of the last release, running beside, would handle it again")
		})
	}
}

func TestAPayloadThatIsNotJSONNeedsItsDecoder(t *testing.T) {
	decode := func(payload []byte) (int, error) {
		switch string(payload) {
		case "registry":
			return 0, inbox.Outage(errors.New("down"))
		case "bad":
			return 0, errors.New("wrong wire type")
		}
		return len(payload), nil
	}
	var got int
	note := func(_ context.Context, _ pgx.Tx, event inbox.Event[int]) error {
		got = event.Payload
		return nil
	}
	handle, err := inbox.ByType(inbox.OnDecoded("binary", 1, decode, note), inbox.On("json", 1, note))
	require.NoError(t, err)
	typed := func(eventType, payload string) *message.Message {
		msg := labelled(payload, payload)
		msg.Metadata[outbox.HeaderEventType], msg.Metadata[outbox.HeaderContentType] = eventType, "application/x-protobuf"
		return msg
	}
	r := newRig(t)
	f, _ := consume(t, r.inbox(inbox.Config{}), handle)
	f.send(t, typed("binary", "\x08\x96\x01"), typed("binary", "bad"), typed("json", "\x08"))
	require.Equal(t, 3, got)
	dead := r.deadLetters(2)
	require.Contains(t, dead[0].LastError, "does not fit int: wrong wire type")
	require.Contains(t, dead[1].LastError, `"application/x-protobuf", so give its decoder to inbox.OnDecoded`)
	waiting := typed("binary", "registry")
	f <- waiting
	<-waiting.Nacked()

	_, err = inbox.ByType(inbox.OnDecoded("binary", 1, nil, note))
	require.ErrorContains(t, err, "needs an event type")
}
