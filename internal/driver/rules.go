package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
)

// maxCallBytes keeps one statement, once encoded, well under PostgreSQL's limit of 1 GB.
const maxCallBytes = 256 << 20

// Rules are a store's settings for which events it accepts. The store and the GORM plugin apply them
// before they call a driver, so that a refusal leaves the application's transaction usable.
type Rules struct {
	MaxPayloadBytes int
	Validators      []outbox.Validator
}

// Check returns an error that matches [outbox.ErrInvalidEvent] unless the events may be enqueued in one call.
func (r Rules) Check(events []outbox.Event) error {
	seen := map[uuid.UUID]bool{}
	callBytes := 0
	for i, event := range events {
		callBytes += encodedBytes(event)
		if err := r.checkOne(event, callBytes, seen[event.ID]); err != nil {
			if len(events) > 1 {
				return fmt.Errorf("events[%d]: %w", i, err)
			}
			return err
		}
		if event.ID != uuid.Nil {
			seen[event.ID] = true
		}
	}
	return nil
}

// checkOne checks one event of a call. callBytes is the size of the call up to and including this event.
func (r Rules) checkOne(event outbox.Event, callBytes int, repeatsID bool) error {
	switch {
	case len(event.Payload) > r.MaxPayloadBytes:
		return &outbox.InvalidEventError{Field: "Payload", Reason: fmt.Sprintf(
			"is %d bytes long; the limit is %d, so send a reference, or raise the broker's limit and then MaxPayloadBytes",
			len(event.Payload), r.MaxPayloadBytes)}
	case callBytes > maxCallBytes:
		return &outbox.InvalidEventError{Field: "Payload", Reason: "takes this call past 256 MiB; enqueue in several calls"}
	case repeatsID:
		return &outbox.InvalidEventError{
			Field: "ID", Reason: "appears twice in this call; give each event its own, or leave it unset",
		}
	}
	if err := event.Validate(); err != nil {
		return err
	}
	for _, validator := range r.Validators {
		if err := validator(event); errors.Is(err, outbox.ErrInvalidEvent) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: %w", outbox.ErrInvalidEvent, err)
		}
	}
	return nil
}

// CheckScheduleName returns an error that matches [outbox.ErrInvalidEvent] unless a scheduled event could have the name.
func CheckScheduleName(name string) error {
	if name == "" {
		return &outbox.InvalidEventError{Field: "Schedule.Name", Reason: "is required to cancel an event"}
	}
	// The other fields are valid, so any error is about the name.
	return outbox.Event{AggregateID: "-", Type: "-", Payload: []byte("{}"), Schedule: outbox.Schedule{Name: name}}.Validate()
}

// Guard wraps [Receipts], through which the GORM plugin enqueues, so that the rules are checked before each enqueue.
func (r Rules) Guard(receipts Receipts) Receipts { return guardedReceipts{receipts, r} }

type guardedReceipts struct {
	Receipts
	rules Rules
}

func (g guardedReceipts) EnqueueWithReceipt(
	ctx context.Context, tx QueryTx, events []outbox.Event, skipPending bool,
) (string, error) {
	if err := g.rules.Check(events); err != nil || len(events) == 0 {
		return "", err
	}
	return g.Receipts.EnqueueWithReceipt(ctx, tx, events, skipPending)
}

// encodedBytes estimates what an event adds to a statement.
func encodedBytes(event outbox.Event) int {
	const idAndPunctuation = 80
	size := idAndPunctuation + len(event.Payload) + len(event.AggregateType) + len(event.AggregateID) +
		len(event.Type) + len(event.Topic) + len(event.ContentType) + len(event.Schedule.Name)
	for name, value := range event.Headers {
		size += len(name) + len(value)
	}
	return size
}
