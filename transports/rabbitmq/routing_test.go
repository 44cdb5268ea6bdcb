package rabbitmq_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/rabbitmq"
)

// existingExchange declares an exchange of a kind, and a queue of the same name with some bindings. The URL leads to it.
func existingExchange(t *testing.T, channel *amqp.Channel, kind string, bindings ...string) (name, url string) {
	t.Helper()
	name = testenv.Name()
	require.NoError(t, channel.ExchangeDeclare(name, kind, true, false, false, false, nil))
	_, err := channel.QueueDeclare(name, true, false, false, false, nil)
	require.NoError(t, err)
	for _, key := range bindings {
		require.NoError(t, channel.QueueBind(name, key, name, false, nil))
	}
	return name, rabbitmqtest.Shared(t).URL() + "?exchange=" + name
}

// ofType returns a message whose payload is its event type.
func ofType(topic, key, eventType string) transports.Message {
	m := tt.Message(topic, key, eventType)
	m.Message.Metadata[outbox.HeaderEventType] = eventType
	return m
}

func TestAnExchangeOfAnyKindGetsTheRoutingKey(t *testing.T) {
	channel := admin(t)
	for _, kind := range []string{"topic", "direct", "fanout", "headers"} {
		const key = "eu.order.{aggregate_id}.42"
		queue, url := existingExchange(t, channel, kind, key)
		m := ofType("order", "42", "{aggregate_id}")
		tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, url+"&routing_key=eu.{topic}.{event_type}.{aggregate_id}"), m), nil)
		require.Equal(t, key, drain(t, channel, queue)[m.Message.UUID].RoutingKey, kind)
	}
}

func TestAnEventThatNobodyBindsIsRejectedOrSkippedAndItsTopicFlows(t *testing.T) {
	channel := admin(t)
	queue, url := existingExchange(t, channel, "topic", "order.paid")
	url += "&routing_key={event_type}"
	for parameter, unbound := range map[string]error{"": transports.ErrRejected, "&unroutable=skip": nil} {
		outcomes := tt.Send(t, underTest.Open(t, url+parameter), ofType("order", "1", "order.seen"), ofType("order", "2", "order.paid"),
			ofType("order", "3", "order.seen"), ofType("order", "4", strings.Repeat("x", 256)), ofType("order", "5", "order.paid"))
		tt.RequireOutcomes(t, outcomes, unbound, nil, unbound, transports.ErrRejected, nil)
		require.Len(t, drain(t, channel, queue), 2)
		if unbound != nil {
			require.ErrorContains(t, outcomes[0], `for the routing key "order.seen"`)
		}
	}
}

func TestAMissingExchangeIsNeitherDeclaredNorSkipped(t *testing.T) {
	name := testenv.Name()
	url := rabbitmqtest.Shared(t).URL() + "?unroutable=skip&exchange=" + name
	publisher := underTest.Open(t, url)
	tt.RequireOutcomes(t, tt.Send(t, publisher, ofType("order", "1", "e")), transports.ErrTopicRefused)
	_, err := underTest.OpenSubscriber(t, url, "c").Subscribe(t.Context(), testenv.Name())
	require.ErrorContains(t, err, "no exchange")
	found := transports.Diagnose(t.Context(), publisher, nil)
	require.Contains(t, found[0].Summary, name)
	require.Contains(t, found[0].Cure, "declare it")
	require.NoError(t, admin(t).ExchangeDeclare(name, "topic", true, false, false, false, nil))
}

func TestSubscribersBindByPatternsAndGetAKeysEventsInOrder(t *testing.T) {
	_, url := existingExchange(t, admin(t), "topic")
	url += "&routing_key={topic}.{event_type}"
	topic := testenv.Name()
	_, all := underTest.Subscribe(t, url, "all", topic)
	_, some := underTest.Subscribe(t, url+"&bind={topic}.*.paid,%20{topic}.refund.%23", "some", topic)
	publisher := underTest.Open(t, url)
	types := []string{"order.placed", "order.paid", "refund.asked.again", "order.closed", "order.paid"}
	for _, eventType := range types {
		tt.RequireOutcomes(t, tt.Send(t, publisher, ofType(topic, "1", eventType), ofType("other", "1", "e")), nil, transports.ErrRejected)
	}
	tt.Expect(t, all, types...)
	tt.Expect(t, some, "order.paid", "refund.asked.again", "order.paid")
}

func TestTwoTopicsWithTheSamePatternsAndATailOfEverythingAreRefused(t *testing.T) {
	_, url := existingExchange(t, admin(t), "topic")
	first, second := testenv.Name(), testenv.Name()
	apart, _ := underTest.Subscribe(t, url, "apart", first)
	require.NoError(t, apart.SubscribeInitialize(second))

	url += "&routing_key={event_type}"
	shared, _ := underTest.Subscribe(t, url, "shared", first)
	_, err := shared.Subscribe(t.Context(), second)
	require.ErrorContains(t, err, "would get the same events")
	_, err = shared.Tail(t.Context(), first, transports.TailOptions{})
	require.ErrorContains(t, err, "add the consumer's bind")
	tail, err := underTest.OpenSubscriber(t, url+"&bind=paid", "shared").Tail(t.Context(), first, transports.TailOptions{})
	require.NoError(t, err)
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, url), ofType(first, "1", "seen"), ofType(first, "2", "paid")), nil, nil)
	tt.Expect(t, tail, "paid")
}

func TestAMistakeInRoutingIsNamed(t *testing.T) {
	for parameters, says := range map[string]string{
		"routing_key=a": "add exchange=NAME", "exchange=": "add exchange=NAME", "exchange={topic}": "no placeholder",
		"exchange=e&routing_key={type}": "use {topic}", "exchange=e&routing_key={event_type": "use {topic}",
		"exchange=e&bind={event_type}": "only the placeholder", "exchange=e&bind=order.#": "%23",
		"exchange=e&unroutable=drop": "dead or skip", "exchange=e&routing_key=${event_type}": "takes no $",
	} {
		_, err := rabbitmq.Open("amqp://host?" + parameters)
		require.ErrorContains(t, err, says, parameters)
	}
}
