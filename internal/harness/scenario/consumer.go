package scenario

import (
	"context"

	"github.com/google/uuid"
)

// restartConsumer leaves two messages unacknowledged, and requires each to be delivered again. The consumer
// nacks the first, and is stopped or killed while it holds the second.
func (r *runner) restartConsumer(ctx context.Context) error {
	for _, nack := range []bool{true, false} {
		msg, err := r.consumer.Intercept(ctx)
		if err != nil {
			return err
		}
		if nack {
			msg.Nack()
		} else if err := r.replaceConsumer(); err != nil {
			return err
		}
		id, _ := uuid.Parse(msg.UUID) // A malformed id is reported later, when the run's deliveries are judged.
		if err := r.awaitDelivery(ctx, "a message that was not acknowledged", id); err != nil {
			return err
		}
	}
	return nil
}

// ensureConsumer starts a consumer of the scenario's kind, unless one is running.
func (r *runner) ensureConsumer() (err error) {
	switch {
	case r.consumer != nil:
	case r.atEffects:
		r.consumer, err = r.StartInboxConsumer(r.inboxSettings())
	default:
		r.consumer = r.StartConsumer()
	}
	return err
}

// replaceConsumer starts a new consumer and ends the old one, alternately by a clean stop and by a kill.
func (r *runner) replaceConsumer() error {
	old := r.consumer
	r.consumer = r.StartConsumer()
	r.consumerRestarts++
	if r.consumerRestarts%2 == 1 {
		return old.Stop()
	}
	old.Kill()
	return nil
}
