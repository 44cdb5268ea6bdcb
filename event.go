package outbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/uuid"
)

const (
	// DefaultTopic receives events that have neither a topic nor an aggregate type.
	DefaultTopic = "events"
	// ContentTypeJSON is the content type of an event that names none.
	ContentTypeJSON = "application/json"
	// ContentTypeTombstone marks an event that deletes its key from a compacted Kafka topic. It has no payload. On
	// Kafka its value is null, and elsewhere its body is empty.
	ContentTypeTombstone = "application/x-tombstone"
)

// Event is a fact to publish once the transaction that enqueues it commits.
// AggregateID, Type and Payload are required.
type Event struct {
	// ID lets consumers recognise duplicates. The zero value gets a new UUIDv7 at
	// enqueue. Never use one id for two events.
	ID uuid.UUID
	// AggregateType is the kind of thing that changed, such as "order".
	AggregateType string
	// AggregateID says which thing changed, such as "42". Events with the same
	// topic and aggregate id are published in order.
	AggregateID string
	// Type says what happened, such as "order.paid".
	Type string
	// Topic overrides the destination; see [Event.Destination].
	Topic string
	// Payload is the message body. It reaches the broker byte for byte.
	Payload []byte
	// ContentType describes Payload. The default is [ContentTypeJSON]. A JSON
	// type needs a valid JSON payload; any other type allows any bytes, or none.
	ContentType string
	// SchemaVersion is the version of the payload's layout. The default is 1.
	SchemaVersion int
	// Headers travel beside the payload. Their names may not be those that the outbox
	// sets itself, such as [HeaderID], in any letter case.
	Headers map[string]string
	// Schedule, if set, keeps the event back until it is due.
	Schedule Schedule `json:",omitzero"`
}

// NewEvent returns an event with a new id, whose payload is the JSON encoding of payload.
func NewEvent[T any](aggregateType, aggregateID, eventType string, payload T) (Event, error) {
	body, err := json.Marshal(payload)
	if err != nil {
		return Event{}, fmt.Errorf("outbox: encode the payload of %q as JSON: %w", eventType, err)
	}
	id, err := uuid.NewV7()
	if err != nil {
		return Event{}, fmt.Errorf("outbox: make an event id: %w", err)
	}
	return Event{ID: id, AggregateType: aggregateType, AggregateID: aggregateID, Type: eventType, Payload: body}, nil
}

// Destination returns the topic that the event goes to: Topic, else
// AggregateType, else [DefaultTopic].
func (e Event) Destination() string {
	return cmp.Or(e.Topic, e.AggregateType, DefaultTopic)
}

// IsJSON reports whether ContentType is empty, application/json or a type that
// ends in "+json".
func (e Event) IsJSON() bool {
	mediaType, _, _ := strings.Cut(e.ContentType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	return e.ContentType == "" || mediaType == ContentTypeJSON || strings.HasSuffix(mediaType, "+json")
}
