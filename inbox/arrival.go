package inbox

import (
	"context"
	"maps"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// arrival is a message as it came, before middleware or a handler could change it.
type arrival struct {
	driver.Message
	isParked     bool
	subscription *subscription
	// lifetime ends when the message is taken back: at shutdown, or when its partition moves.
	lifetime context.Context
}

// These are keys for a message's context. Each names its inbox, so that an inbox does
// not find what another in the same process has put there.
type (
	arrivalKey struct{ inbox *consumer }
	txKey      struct{ inbox *consumer }
)

func (s *subscription) arrivalOf(lifetime context.Context, msg *message.Message) *arrival {
	return &arrival{subscription: s, lifetime: lifetime, Message: driver.Message{
		MessageRef: refOf(s.topic, msg.UUID, msg.Metadata[outbox.HeaderAggregateID]),
		UUID:       msg.UUID, Headers: msg.Metadata, Payload: msg.Payload,
	}}
}

// context returns the context for the message on its way through a router to [Inbox.processMessage].
func (a *arrival) context() context.Context {
	return context.WithValue(a.lifetime, arrivalKey{a.subscription.consumer}, a)
}

// newMessage returns the message for a handler, with headers that it may change.
func (a *arrival) newMessage() *message.Message {
	msg := message.NewMessage(a.UUID, a.Payload)
	maps.Copy(msg.Metadata, a.Headers)
	return msg
}

func refsOf(arrivals []*arrival) []driver.MessageRef {
	refs := make([]driver.MessageRef, len(arrivals))
	for i, a := range arrivals {
		refs[i] = a.MessageRef
	}
	return refs
}

// refOf turns a message's id and aggregate id into UUIDs, since another producer may send any bytes or none.
// Stored records and parked messages depend on this mapping, so it must never change.
//
// An id that is a UUID is the same on every topic, so a copy is still recognised after its topic is renamed. Any other
// id counts only within its topic, since two producers may both count from 1. A message without an id is never
// a duplicate, and one without an aggregate id is a key of its own.
func refOf(topic, messageID, aggregateID string) driver.MessageRef {
	ref := driver.MessageRef{Topic: topic}
	var err error
	switch ref.ID, err = uuid.Parse(messageID); {
	case messageID == "" || err == nil && ref.ID == uuid.Nil:
		ref.ID = uuid.New()
	case err != nil && topic == "": // It is from [Inbox.Once].
		ref.ID = uuid.NewSHA1(uuid.Nil, []byte(messageID))
	case err != nil:
		ref.FormerID = uuid.NewSHA1(uuid.Nil, []byte(messageID)) // Consumers of PostgreSQL's schema 1 record it under this.
		ref.ID = uuid.NewSHA1(ref.FormerID, []byte(topic))
	}
	ref.Key = ref.ID
	if aggregateID != "" {
		ref.Key = uuid.NewSHA1(uuid.Max, []byte(aggregateID))
	}
	return ref
}
