package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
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

var record = driver.Record{
	Ref: driver.Ref{Sequence: 42, ID: uuid.New()}, Key: driver.Key{Topic: "order", AggregateID: "주문-1"}, Type: "order.paid",
	ContentType: "application/json", SchemaVersion: 1, Payload: []byte(`{"a": 1}`), CreatedAt: time.Date(2026, 1, 31, 9, 0, 0, 5000, time.UTC),
}

// asCloudEvent returns the message that a broker gets for record.
func asCloudEvent(t *testing.T, system string) (got transports.Message) {
	t.Helper()
	transport, err := cloudevents.Wrap(fakeBroker{system: system, publish: func(m transports.Message) error {
		got = m
		return nil
	}}, "/shop/orders")
	require.NoError(t, err)
	m, err := wire.Message(&record, "")
	require.NoError(t, err)
	require.Equal(t, []error{nil}, transport.PublishBatch(t.Context(), []transports.Message{m}))
	return got
}

func requireAttributes(t *testing.T, e *event.Event) {
	t.Helper()
	require.NoError(t, e.Validate())
	require.Equal(t, []string{"1.0", record.ID.String(), "/shop/orders", "order.paid", "주문-1"}, []string{e.SpecVersion(), e.ID(), e.Source(), e.Type(), e.Subject()})
	require.Equal(t, record.CreatedAt, e.Time())
	require.Equal(t, map[string]any{"partitionkey": "주문-1", "sequence": "0000000000000000042"}, e.Extensions())
}

func TestTheCloudEventsSDKReadsAKafkaRecord(t *testing.T) {
	m := asCloudEvent(t, "kafka")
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
func TestTheCloudEventsSDKReadsTheOtherBrokersHeaders(t *testing.T) {
	for system, prefix := range map[string]string{"rabbitmq": "cloudEvents:", "redis": "ce_"} {
		headers, versions := asCloudEvent(t, system).Message.Metadata, spec.WithPrefix(prefix)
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
