package cloudevents_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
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

func requireAttributes(t *testing.T, e *event.Event) {
	t.Helper()
	require.NoError(t, e.Validate())
	require.Equal(t, []string{"1.0", record.ID.String(), "/shop/orders", "order.paid", "주문-1"}, []string{e.SpecVersion(), e.ID(), e.Source(), e.Type(), e.Subject()})
	require.Equal(t, record.CreatedAt, e.Time())
	require.Equal(t, map[string]any{"partitionkey": "주문-1", "sequence": "0000000000000000042"}, e.Extensions())
}

func TestTheSDKReadsAKafkaRecord(t *testing.T) {
	m := publish(t, "kafka", record)
	produced, err := wmkafka.DefaultMarshaler{}.Marshal(m.Topic, m.Message)
	require.NoError(t, err)
	consumed := &sarama.ConsumerMessage{Value: m.Message.Payload}
	for i := range produced.Headers {
		consumed.Headers = append(consumed.Headers, &produced.Headers[i])
	}
	received := kafka_sarama.NewMessageFromConsumerMessage(consumed)
	require.Equal(t, binding.EncodingBinary, received.ReadEncoding())
	e, err := binding.ToEvent(t.Context(), received)
	require.NoError(t, err)
	for _, ofTheSDK := range []string{"kafkaoffset", "kafkapartition", "kafkatopic"} {
		e.SetExtension(ofTheSDK, nil)
	}
	requireAttributes(t, e)
	require.Equal(t, "application/json", e.DataContentType())
	require.Equal(t, record.Payload, e.Data())
}

// The SDK has no client for AMQP 0-9-1 or Redis, so this uses its reader of prefixed attributes.
func TestTheSDKReadsTheOtherBrokersHeaders(t *testing.T) {
	for system, prefix := range map[string]string{"rabbitmq": "cloudEvents:", "redis": "ce_"} {
		headers, versions := publish(t, system, record).Message.Metadata, spec.WithPrefix(prefix)
		version := versions.Version(headers[prefix+"specversion"])
		require.NotNil(t, version)
		e := &event.Event{Context: version.NewContext()}
		for name, value := range headers {
			if strings.HasPrefix(name, prefix) {
				require.NoError(t, version.SetAttribute(e.Context, name, value))
			}
		}
		requireAttributes(t, e)
	}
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
