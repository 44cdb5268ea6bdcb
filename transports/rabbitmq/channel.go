package rabbitmq

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// maxUnconfirmed is the most messages in flight on a channel. The buffer for returns
// holds as many, because the client drops a return that does not fit.
const maxUnconfirmed = 1024

var (
	errUnroutable = fmt.Errorf("%w: no queue is bound to the exchange; start a consumer or bind one", transports.ErrTopicRefused)
	errNacked     = fmt.Errorf("%w: a bound queue refused the message; it is full or unavailable", transports.ErrTopicRefused)
)

// channel is in confirm mode, and is used by one batch at a time.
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

// outgoing is a marshaled message and its position in the batch.
type outgoing struct {
	position   int
	topic      string
	exchange   string
	routingKey string
	publishing amqp.Publishing
}

// pipeline publishes all the messages and then waits for their confirmations. If
// the channel closes, it returns those left without an outcome, and why it closed.
func (ch *channel) pipeline(messages []*outgoing, settle func(*outgoing, error)) ([]*outgoing, error) {
	// Deferred confirmations are exact. NotifyPublish can report a rejected message as confirmed.
	confirmations := make([]*amqp.DeferredConfirmation, 0, len(messages))
	var cause error
	for _, m := range messages {
		confirmation, err := ch.PublishWithDeferredConfirm(m.exchange, m.routingKey, true, false, m.publishing)
		if err != nil {
			cause = err
			break
		}
		confirmations = append(confirmations, confirmation)
	}

	type identity struct{ exchange, routingKey, messageID string }
	returned := map[identity]bool{}
	var unsettled []*outgoing
	for i, m := range messages[:len(confirmations)] {
		confirmed := confirmations[i].Wait()
		// A message's return arrives before its confirmation.
		for len(ch.returns) > 0 {
			r := <-ch.returns
			returned[identity{r.Exchange, r.RoutingKey, r.MessageId}] = true
		}
		switch {
		case returned[identity{m.exchange, m.routingKey, m.publishing.MessageId}]:
			settle(m, errUnroutable)
		case confirmed:
			settle(m, nil)
		case ch.IsClosed():
			unsettled = append(unsettled, m)
		default:
			settle(m, errNacked)
		}
	}
	unsettled = append(unsettled, messages[len(confirmations):]...)
	if len(unsettled) == 0 {
		return nil, nil
	}
	if ch.IsClosed() {
		if reason := <-ch.closes; reason != nil {
			return unsettled, reason
		}
	}
	return unsettled, errors.Join(cause, amqp.ErrClosed)
}

// refusal returns the broker's reason if it closed just the channel, over something sent on it.
func refusal(err error) (*amqp.Error, bool) {
	reason, ok := errors.AsType[*amqp.Error](err)
	return reason, ok && reason.Server && reason.Recover
}

// refusedWith reports whether the broker closed just the channel, with this reply code.
func refusedWith(err error, code int) bool {
	reason, refused := refusal(err)
	return refused && reason.Code == code
}

func setAll(collector *outcomes.Collector, messages []*outgoing, outcome error) {
	for _, m := range messages {
		collector.Set(outcome, m.position)
	}
}
