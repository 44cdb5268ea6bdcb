package inbox

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/driver"
)

// A broker may drop a message that it has delivered too often. RabbitMQ counts a delivery
// each time a consumer stops with the message in hand, and a policy can lower the limit
// without any client being able to see that. So the inbox parks a message on its first
// redelivery and acknowledges it, before any middleware or handler runs. It is then handled
// from the table like any parked message: ahead of its key's later ones, with no attempt spent.

// redeliveryHeadStart is how long a new subscription leaves parked messages alone. If one of
// them kills the process at every start, what the broker redelivers must be parked before that.
const redeliveryHeadStart = 500 * time.Millisecond

// parkRedelivery acknowledges the broker's message once it is parked, or known to be a
// duplicate. After a nack the subscriber offers it again, without going back to the broker.
func (in *Inbox[Tx]) parkRedelivery(ctx context.Context, msg *message.Message, arrived driver.Message) {
	lifetime, end := context.WithCancel(msg.Context())
	defer end()
	defer context.AfterFunc(ctx, end)()
	err := in.park(&arrival{Message: arrived, lifetime: lifetime}, nil)
	if err == nil {
		in.databaseLog.Recovered()
		msg.Ack()
		return
	}
	if lifetime.Err() == nil {
		in.databaseLog.Failed(err)
	}
	msg.Nack()
}
