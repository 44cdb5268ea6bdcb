package scenario

import (
	"context"

	"github.com/google/uuid"
)

// restartConsumer has a message nacked, and then another in hand as its process is stopped or killed.
func (s *stage) restartConsumer(ctx context.Context) error {
	for _, isNack := range []bool{true, false} {
		msg, err := s.consumer.Snare(ctx)
		if err != nil {
			return err
		}
		if isNack {
			msg.Nack()
		} else if err := s.replaceConsumer(); err != nil {
			return err
		}
		id, _ := uuid.Parse(msg.UUID) // The checker reports one that is malformed.
		if err := s.awaitDelivery(ctx, "a message that was not acknowledged", id); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) ensureConsumer() {
	if s.consumer == nil {
		s.consumer = s.StartConsumer()
	}
}

func (s *stage) replaceConsumer() error {
	old := s.consumer
	s.consumer = s.StartConsumer()
	if s.restarts++; s.restarts%2 == 1 {
		return old.Stop()
	}
	old.Kill()
	return nil
}
