package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

type rabbitBroker struct{ *rabbitmqtest.Server }

func startRabbitMQ(tb testing.TB) broker {
	return rabbitBroker{testenv.Own(tb, rabbitmqtest.Start, fmt.Sprint("max_message_size = ", largestMessage))}
}

var quorumQueue = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}

// queues are quorum queues, each named as its exchange is.
type queues struct {
	*ledger
	tb      testing.TB
	url     string
	channel *amqp.Channel
}

func (r rabbitBroker) open(tb testing.TB, l *ledger) topics {
	q := queues{ledger: l, tb: tb, url: r.URL()}
	q.channel = q.connect()
	for _, topic := range l.topicNames {
		_, err := q.channel.QueueDeclare(topic, true, false, false, false, quorumQueue)
		require.NoError(tb, errors.Join(err,
			q.channel.ExchangeDeclare(topic, amqp.ExchangeFanout, true, false, false, false, nil), q.channel.QueueBind(topic, "", topic, false, nil)))
		tb.Cleanup(func() { q.deleteQueue(topic) })
	}
	return q
}

// deleteQueue does nothing if the queue has gone.
func (q queues) deleteQueue(name string) {
	_, err := q.channel.QueueDelete(name, false, false, false)
	require.NoError(q.tb, err)
}

func (q queues) connect() *amqp.Channel {
	conn, err := amqp.Dial(q.url)
	require.NoError(q.tb, err)
	q.tb.Cleanup(func() { require.NoError(q.tb, conn.Close()) })
	channel, err := conn.Channel()
	require.NoError(q.tb, err)
	return channel
}

func (q queues) stored() int {
	_, count := q.counts()
	for _, topic := range q.topicNames {
		queue, err := q.channel.QueueDeclarePassive(topic, true, false, false, false, nil)
		require.NoError(q.tb, err)
		count += queue.Messages
	}
	return count
}

func (q queues) consume(ctx context.Context) error {
	conn, err := amqp.Dial(q.url)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	var readers errgroup.Group
	for topic, name := range q.topicNames {
		messages, err := channel.ConsumeWithContext(ctx, name, "", true, false, false, false, nil)
		if err != nil {
			return unlessEnded(ctx, err)
		}
		readers.Go(func() error {
			for m := range messages {
				header := func(name string) string {
					value, _ := m.Headers[name].(string)
					return value
				}
				q.delivered(topic, header(wmamqp.DefaultMessageUUIDHeaderKey), header, m.Body)
			}
			return unlessEnded(ctx, amqp.ErrClosed)
		})
	}
	return readers.Wait()
}

func (q queues) pipeline(messages []transports.Message) func() {
	const unconfirmed = 2000
	publishings := make([]amqp.Publishing, len(messages))
	for i, m := range messages {
		p, err := wmamqp.DefaultMarshaler{}.Marshal(m.Message)
		require.NoError(q.tb, err)
		p.MessageId, p.Type, p.ContentType, p.Timestamp = m.Message.UUID, eventType, outbox.ContentTypeJSON, time.Now()
		publishings[i] = p
	}
	channel := q.connect()
	require.NoError(q.tb, channel.Confirm(false))
	return func() {
		confirmations := make([]*amqp.DeferredConfirmation, len(messages))
		for i := range len(messages) + unconfirmed {
			var err error
			if i < len(messages) {
				confirmations[i], err = channel.PublishWithDeferredConfirm(messages[i].Topic, "", true, false, publishings[i])
			}
			if err != nil || i >= unconfirmed && !confirmations[i-unconfirmed].Wait() {
				q.tb.Fatal("RabbitMQ did not take a message:", err)
			}
		}
	}
}
