package inbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
)

// Event is a message with its payload decoded.
type Event[T any] struct {
	AggregateID string
	// Payload is the zero value for a tombstone, an event with [outbox.ContentTypeTombstone].
	Payload T
	// Message has the id and all the headers.
	Message *message.Message
}

// Case is a handler for one event type and schema version. [On] and [OnDecoded] make one.
type Case[Tx any] struct {
	eventType string
	version   int
	handle    Handler[Tx]
}

// On returns a case that decodes a JSON payload as T, ignoring fields that T lacks. A message whose payload
// cannot be decoded as T becomes a dead letter at once: it is set aside until an operator retries or discards it.
func On[Tx, T any](eventType string, schemaVersion int, handle func(ctx context.Context, tx Tx, event Event[T]) error) Case[Tx] {
	return caseFor(eventType, schemaVersion, handle, func(msg *message.Message) (payload T, _ error) {
		err := json.Unmarshal(msg.Payload, &payload)
		if err == nil {
			return payload, nil
		}
		cause := where(err)
		if contentType := msg.Metadata[outbox.HeaderContentType]; !(outbox.Event{ContentType: contentType}).IsJSON() {
			cause += fmt.Sprintf("; its content type is %.100q, so give its decoder to inbox.OnDecoded", contentType)
		}
		return payload, Permanent(fmt.Errorf("the payload does not fit %T%s", payload, cause))
	})
}

// OnDecoded is [On] for a payload in any format, such as Protobuf. An error from decode makes a dead letter, unless
// it is marked with [Outage], as suits a schema registry that is down. The error is logged and stored, so it
// should not quote the payload.
func OnDecoded[Tx, T any](
	eventType string, schemaVersion int,
	decode func(payload []byte) (T, error), handle func(ctx context.Context, tx Tx, event Event[T]) error,
) Case[Tx] {
	if decode == nil {
		handle = nil // ByType refuses the case.
	}
	return caseFor(eventType, schemaVersion, handle, func(msg *message.Message) (T, error) {
		payload, err := decode(msg.Payload)
		if err != nil && !isOutage(err) {
			err = Permanent(fmt.Errorf("the payload does not fit %T: %w", payload, err))
		}
		return payload, err
	})
}

func caseFor[Tx, T any](
	eventType string, schemaVersion int,
	handle func(context.Context, Tx, Event[T]) error, decode func(*message.Message) (T, error),
) Case[Tx] {
	if handle == nil {
		return Case[Tx]{eventType: eventType, version: schemaVersion}
	}
	return Case[Tx]{eventType, schemaVersion, func(ctx context.Context, tx Tx, msg *message.Message) (err error) {
		event := Event[T]{AggregateID: msg.Metadata[outbox.HeaderAggregateID], Message: msg}
		if msg.Metadata[outbox.HeaderContentType] != outbox.ContentTypeTombstone {
			if event.Payload, err = decode(msg); err != nil {
				return err
			}
		}
		return handle(ctx, tx, event)
	}}
}

// where says at which field or byte decoding failed. It leaves out the decoder's own message, which can quote the payload.
func where(err error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf(": field %q must be a %s", mismatch.Field, mismatch.Type)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf(": it is not valid JSON at byte %d", syntax.Offset)
	}
	return fmt.Sprintf(": a field's own decoder returned a %T", err)
}

// ByType returns a handler that picks a case by a message's event type and schema version. It skips a
// type that has no case, since a topic carries many types. A message without a type becomes a dead letter
// at once. A message with a known type and an unknown version fails and is retried, so a newer consumer
// can still handle it. If none is deployed before its attempts run out, it becomes a dead letter.
func ByType[Tx any](cases ...Case[Tx]) (Handler[Tx], error) {
	handlers := map[string]map[string]Handler[Tx]{}
	for _, c := range cases {
		version := strconv.Itoa(c.version)
		switch {
		case c.eventType == "" || c.version < 1 || c.handle == nil:
			return nil, fmt.Errorf("outbox: the case for %q, version %d, "+
				"needs an event type, a version of 1 or more and a handler",
				c.eventType, c.version)
		case handlers[c.eventType][version] != nil:
			return nil, fmt.Errorf("outbox: there are two cases for %q, version %d; keep one", c.eventType, c.version)
		case handlers[c.eventType] == nil:
			handlers[c.eventType] = map[string]Handler[Tx]{}
		}
		handlers[c.eventType][version] = c.handle
	}
	return func(ctx context.Context, tx Tx, msg *message.Message) error {
		eventType, version := msg.Metadata[outbox.HeaderEventType], cmp.Or(msg.Metadata[outbox.HeaderSchemaVersion], "1")
		switch versions := handlers[eventType]; {
		case eventType == "":
			return Permanent(fmt.Errorf("the message has no %s header", outbox.HeaderEventType))
		case versions == nil:
			return nil
		case versions[version] == nil:
			return fmt.Errorf("there is no case for version %q of %q; deploy a consumer that has one", version, eventType)
		default:
			return versions[version](ctx, tx, msg)
		}
	}, nil
}
