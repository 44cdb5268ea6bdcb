package cloudevents_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/cloudevents"
)

type capture struct {
	system string
	got    []transports.Message
}

func (c *capture) Traits() transports.Traits { return transports.Traits{System: c.system} }
func (*capture) Ping(context.Context) error  { return nil }

func (c *capture) PublishBatch(_ context.Context, messages []transports.Message) []error {
	c.got = messages
	return make([]error, len(messages))
}

var record = driver.Record{
	Ref: driver.Ref{Sequence: 42, ID: uuid.New()}, Key: driver.Key{Topic: "order", AggregateID: "주문-1"}, Type: "order.paid",
	ContentType: "application/json", SchemaVersion: 1, Payload: []byte(`{"a": 1}`), CreatedAt: time.Date(2026, 1, 31, 9, 0, 0, 5000, time.UTC),
}

func publish(t *testing.T, system string, record driver.Record) transports.Message {
	t.Helper()
	broker := &capture{system: system}
	transport, err := cloudevents.Wrap(broker, "/shop/orders")
	require.NoError(t, err)
	m, err := wire.Message(&record, "")
	require.NoError(t, err)
	headers := len(m.Message.Metadata)
	require.Equal(t, []error{nil}, transport.PublishBatch(t.Context(), []transports.Message{m}))
	require.Len(t, m.Message.Metadata, headers, "a mirror shares the message")
	return broker.got[0]
}

func TestTheUnderscoreReplacesTheColonOnRabbitMQAlone(t *testing.T) {
	for system, prefix := range map[string]string{"rabbitmq": "cloudEvents_", "kafka": "ce_"} {
		broker := &capture{system: system}
		transport, err := cloudevents.WrapWith(broker, cloudevents.Config{Source: "/shop/orders", AMQPUnderscore: true})
		require.NoError(t, err)
		m, err := wire.Message(&record, "")
		require.NoError(t, err)
		transport.PublishBatch(t.Context(), []transports.Message{m})
		want := message.Metadata{}
		for name, value := range publish(t, system, record).Message.Metadata {
			want[strings.Replace(name, "cloudEvents:", prefix, 1)] = value
		}
		require.Equal(t, "1.0", want[prefix+"specversion"])
		require.Equal(t, want, broker.got[0].Message.Metadata)
	}
}

func TestAnEventsOwnAttributeWinsAndABadSourceIsRefused(t *testing.T) {
	own := record
	own.Headers = []byte(`{"ce_source": "/elsewhere"}`)
	require.Equal(t, "/elsewhere", publish(t, "kafka", own).Message.Metadata["ce_source"])
	for _, bad := range []string{"", "my shop", "%zz", "https://user:secret@shop", "가게", strings.Repeat("x", 1025)} {
		_, err := cloudevents.Wrap(&capture{}, bad)
		require.ErrorContains(t, err, "URI reference")
	}
}
