package sqs_test

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/sqsconn"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/sqstest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/sqs"
)

func TestMain(m *testing.M) { testenv.Main(m, sqstest.URL("Example")) }

var transport = tt.For(sqs.Open, sqs.OpenSubscriber, nil)

// newClient returns a client of the shared emulator.
func newClient(t *testing.T, dial tt.Dial) *awssqs.Client {
	t.Helper()
	url, err := sqsconn.ParseURL(sqstest.Shared(t).URL())
	require.NoError(t, err)
	client, err := url.NewClient(dial)
	require.NoError(t, err)
	return client
}

func createQueue(t *testing.T, name string, attributes map[string]string) (url *string) {
	t.Helper()
	created, err := newClient(t, nil).CreateQueue(t.Context(), &awssqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	require.NoError(t, err)
	return created.QueueUrl
}

func TestEveryPayloadKeyAndHeaderSurvives(t *testing.T) {
	t.Parallel()
	for _, parameters := range []string{"", "?queue_type=Standard"} {
		url, topic := sqstest.Shared(t).URL()+parameters, testenv.Name()
		_, messages := transport.Subscribe(t, url, "c", topic)
		sent := map[string]transports.Message{}
		var batch []transports.Message
		for key, payload := range map[string]string{
			"": `{"a": "김민수"}` + "\r\n", "주문 1": "\x00\xff", strings.Repeat("k", 129): "", "k": "\ufffe", "l": "-", "m": "AP8=",
			"large 1": strings.Repeat("x", 600<<10), "large 2": strings.Repeat("\xff", 600<<10),
		} {
			m := tt.Message(topic, key, payload)
			for n := range 20 {
				m.Message.Metadata[fmt.Sprint("AWS.header ", n)] = strings.Repeat("\x01\uffff서", n)
			}
			m.Message.Metadata["encoding"], m.Message.Metadata["headers"] = "base64", "{}"
			sent[m.Message.UUID], batch = m, append(batch, m)
		}
		tt.RequireOutcomes(t, tt.Send(t, transport.Open(t, url), batch...), make([]error, len(batch))...)
		for range batch {
			got := tt.Next(t, messages)
			require.True(t, sent[got.UUID].Message.Equals(got), "key %q", got.Metadata[outbox.HeaderAggregateID])
			delete(sent, got.UUID)
			got.Ack()
		}
	}
}

func TestAnotherClientReadsOurMessagesAndWeReadIts(t *testing.T) {
	t.Parallel()
	url, topic, client := sqstest.Shared(t).URL(), testenv.Name(), newClient(t, nil)
	queue := createQueue(t, topic+".fifo", map[string]string{"FifoQueue": "true"})
	sent := tt.Message(topic+".fifo", "order-1", `{"cents": 5}`)
	tt.RequireOutcomes(t, tt.Send(t, transport.Open(t, url), sent), nil)
	received, err := client.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{
		QueueUrl: queue, MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	})
	require.NoError(t, err)
	got := received.Messages[0]
	require.Equal(t, []string{`{"cents": 5}`, "order-1", sent.Message.UUID, "tested"}, []string{
		*got.Body, got.Attributes["MessageGroupId"], *got.MessageAttributes["id"].StringValue, *got.MessageAttributes["event_type"].StringValue,
	})
	require.JSONEq(t, `{"aggregate_id": "order-1", "event_type": "tested"}`, *got.MessageAttributes["headers"].StringValue)

	foreign, err := client.SendMessage(t.Context(), &awssqs.SendMessageInput{
		QueueUrl: queue, MessageBody: aws.String("hello"), MessageGroupId: aws.String("g"), MessageDeduplicationId: aws.String("d"),
		MessageAttributes: map[string]types.MessageAttributeValue{"headers": {DataType: aws.String("String"), StringValue: aws.String("no")}},
	})
	require.NoError(t, err)
	_, messages := transport.Subscribe(t, url, "c", topic)
	msg := tt.Next(t, messages)
	require.Equal(t, []string{*foreign.MessageId, "hello"}, []string{msg.UUID, string(msg.Payload)})
	require.Equal(t, map[string]string{"headers": "no", outbox.HeaderAggregateID: "g"}, maps.Collect(maps.All(msg.Metadata)))
}

func TestARetryIsDroppedAndAReplayIsNot(t *testing.T) {
	t.Parallel()
	url, topic := sqstest.Shared(t).URL(), testenv.Name()
	_, messages := transport.Subscribe(t, url, "c", topic)
	publisher, m := transport.Open(t, url), tt.Message(topic, "k", "event")
	for _, replay := range []int64{0, 0, 7, 7, 8} {
		m.ReplayID = replay
		tt.RequireOutcomes(t, tt.Send(t, publisher, m), nil)
	}
	tt.Publish(t, publisher, topic, "k", "end")
	tt.Expect(t, messages, "event", "event", "event", "end")
}

func TestAFailureStopsOnlyItsMessageOrItsTopic(t *testing.T) {
	t.Parallel()
	url, topic, missing := sqstest.Shared(t).URL(), testenv.Name(), testenv.Name()
	require.NoError(t, transport.OpenSubscriber(t, url, "c").SubscribeInitialize(topic))
	publisher := transport.Open(t, url)
	batch := []transports.Message{
		tt.Message(topic, "huge", strings.Repeat("\xff", 800<<10)), tt.Message(missing, "k", "x"), tt.Message("order.placed", "k", "x"),
	}
	for key := range 25 {
		batch = append(batch, tt.Message(topic, strconv.Itoa(key), "x"))
	}
	outcomes := tt.Send(t, publisher, batch...)
	want := make([]error, len(batch))
	copy(want, []error{transports.ErrRejected, transports.ErrTopicRefused, transports.ErrTopicRefused})
	tt.RequireOutcomes(t, outcomes, want...)
	require.ErrorContains(t, outcomes[1], "outbox subscribe")
	require.ErrorContains(t, outcomes[2], "rename the topic")
	require.NoError(t, publisher.Ping(t.Context()))
	tt.AwaitLag(t, publisher.(transports.LagReader), "c", topic, 25)

	findings := testenv.Findings(t, transports.Diagnose(t.Context(), publisher, []string{topic, missing}))
	require.Contains(t, findings, missing+".fifo")
	require.NotContains(t, findings, topic)
	require.NoError(t, publisher.Close())
	tt.RequireOutcomes(t, tt.Send(t, publisher, batch[3]), transports.ErrUnavailable)
}

func TestMistakesInURLsAreNamed(t *testing.T) {
	for name, value := range servers.AWSEnvironment("http://" + testenv.UnusedAddress(t)) {
		t.Setenv(name, value)
	}
	for url, want := range map[string]string{
		"sqs://key:" + servers.Password + "@eu-west-1":   "AWS_ACCESS_KEY_ID",
		"sqs://localhost:9324":                           "AWS_ENDPOINT_URL_SQS",
		"sqs://sqs.eu-west-1.amazonaws.com/1/orders":     "must name a region",
		"sqs://eu-west-1?endpoint=http://localhost:9324": "AWS_ENDPOINT_URL_SQS",
		"sqs://eu-west-1/orders":                         "takes no queue",
		"sqs://eu-west-1?queue_type=fast":                "fifo or standard",
		"sqs://eu-west-1?visibility_timeout=30":          "such as 30s",
		"sqs://eu-west-1?visibility_timeout=500ms":       "5s to 1h",
		"sqs://eu-west-1?cacertfile=x":                   "is unknown",
	} {
		_, err := sqs.Open(url)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), servers.Password)
	}
	transport.RequireRefused(t, " SQS://EU-West-1/\n", "refused")
}
