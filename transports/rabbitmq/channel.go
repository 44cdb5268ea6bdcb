package rabbitmq

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/transports"
)

// A confirmation alone does not mean that a queue has a message: RabbitMQ also confirms a message that it could route
// to no queue. For a message that is published as mandatory, it first sends the message back, which is called a return.
// A message's outcome therefore depends on both:
//
//	confirmed, and not returned        it is stored
//	returned, and then confirmed       no queue is bound to the exchange
//	nacked on an open channel          a queue is full or unavailable
//	unconfirmed on a closed channel    the outcome is unknown
//
// A return does not carry the number by which confirmations are matched, so it is matched to its message by exchange,
// routing key and message id.

// maxUnconfirmed is the most messages in flight on a channel. The buffer for returns holds as many, because the client
// drops a return that does not fit, and the message would then count as stored.
const maxUnconfirmed = 1024

var (
	errUnroutable = fmt.Errorf("%w: no queue is bound to the exchange; start a consumer or bind one", transports.ErrTopicRefused)
	errNacked     = fmt.Errorf("%w: a bound queue refused the message; it is full or unavailable", transports.ErrTopicRefused)
)

// channel is an AMQP channel in confirm mode. Only one goroutine uses it at a time.
type channel struct {
	*amqp.Channel
	returns chan amqp.Return
	closes  chan *amqp.Error
}

func openChannel(conn *amqp.Connection) (*channel, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	return &channel{
		Channel: ch,
		returns: ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed)),
		closes:  ch.NotifyClose(make(chan *amqp.Error, 1)),
	}, ch.Confirm(false)
}

// outgoing is a message that is ready to publish.
type outgoing struct {
	// position is the message's index in the batch that PublishBatch was given.
	position   int
	topic      string
	exchange   string
	routingKey string
	publishing amqp.Publishing
}

// publishAndConfirm publishes all the messages, at most maxUnconfirmed, and then calls setOutcome for each as the
// broker answers it. If the channel closes first, it returns the messages that got no answer, and the reason.
func (ch *channel) publishAndConfirm(messages []*outgoing, setOutcome func(*outgoing, error)) ([]*outgoing, error) {
	// Each message has a deferred confirmation of its own, because the client's other way to get confirmations,
	// NotifyPublish, can report a nacked message as confirmed.
	confirmations := make([]*amqp.DeferredConfirmation, 0, len(messages))
	var publishErr error
	for _, m := range messages {
		const mandatory, immediate = true, false
		confirmation, err := ch.PublishWithDeferredConfirm(m.exchange, m.routingKey, mandatory, immediate, m.publishing)
		if err != nil {
			publishErr = err
			break
		}
		confirmations = append(confirmations, confirmation)
	}
	published, unpublished := messages[:len(confirmations)], messages[len(confirmations):]

	type identity struct{ exchange, routingKey, messageID string }
	returned := map[identity]bool{}
	var unanswered []*outgoing
	for i, m := range published {
		confirmed := confirmations[i].Wait()
		// A message's return arrives before its confirmation, so if there is one, it is in the buffer by now.
		for len(ch.returns) > 0 {
			r := <-ch.returns
			returned[identity{r.Exchange, r.RoutingKey, r.MessageId}] = true
		}
		switch {
		case returned[identity{m.exchange, m.routingKey, m.publishing.MessageId}]:
			setOutcome(m, errUnroutable)
		case confirmed:
			setOutcome(m, nil)
		case ch.IsClosed():
			unanswered = append(unanswered, m)
		default:
			setOutcome(m, errNacked)
		}
	}
	unanswered = append(unanswered, unpublished...)
	if len(unanswered) == 0 {
		return nil, nil
	}
	if ch.IsClosed() {
		if reason := <-ch.closes; reason != nil {
			return unanswered, reason
		}
	}
	return unanswered, errors.Join(publishErr, amqp.ErrClosed)
}

// channelError reports whether err means that the broker refused something and closed only the channel, while the
// connection still works. If so, it also returns the broker's reason.
func channelError(err error) (*amqp.Error, bool) {
	reason, ok := errors.AsType[*amqp.Error](err)
	return reason, ok && reason.Server && reason.Recover
}

// isChannelError reports whether the broker closed only the channel, and with this reply code.
func isChannelError(err error, code int) bool {
	reason, refused := channelError(err)
	return refused && reason.Code == code
}
