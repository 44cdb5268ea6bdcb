package inbox

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/support/retry"
)

// A broker may drop a message that it has delivered too often. RabbitMQ counts a delivery
// each time a consumer stops with the message in hand, and a policy can lower the limit
// without any client being able to see that. So the inbox parks a message on its first
// redelivery and acknowledges it, before any middleware or handler runs. It is then handled
// from the table like any parked message: ahead of its key's later ones, with no attempt spent.

// redeliveryHeadStart is how long a new subscription leaves parked messages alone. If one of
// them kills the process at every start, what the broker redelivers must be parked before that.
const redeliveryHeadStart = 500 * time.Millisecond

// awaitRedeliveries waits out the head start, and again for as long as redeliveries keep arriving: a subscriber that
// reads ahead gets thousands back at once.
func (s *subscription) awaitRedeliveries(ctx context.Context) {
	pause, seen := min(s.config.PollInterval, redeliveryHeadStart), int64(0)
	for retry.Sleep(ctx, pause) && s.redeliveries.Load() > seen {
		pause, seen = redeliveryHeadStart, s.redeliveries.Load()
	}
}

// parkRedelivery acknowledges the broker's message once it is parked, or known to be a duplicate. It keeps
// trying until then, or until the message is taken back, so that no later message of its key gets ahead.
func (s *subscription) parkRedelivery(ctx context.Context, msg *message.Message) {
	s.redeliveries.Add(1)
	lifetime, end := joinContexts(msg.Context(), ctx)
	defer end()
	for failures := 0; retry.Sleep(lifetime, retry.OutageDelay(failures)); failures++ {
		err := s.park(s.arrivalOf(lifetime, msg), nil)
		if err == nil {
			s.noteProgress()
			msg.Ack()
			return
		}
		s.noteFailure(lifetime, err)
	}
	msg.Nack()
}
