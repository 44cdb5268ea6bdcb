package outbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// Limits on an event. The outbox table enforces the same limits on writers that use plain SQL.
const (
	// MaxNameBytes bounds the topic, aggregate type, event type, content type and each header name. It is
	// the longest name that AMQP, RabbitMQ's protocol, can carry.
	MaxNameBytes = 255
	// MaxAggregateIDBytes bounds the aggregate id.
	MaxAggregateIDBytes = 1024
	// MaxHeadersBytes bounds the names and values of all headers together.
	MaxHeadersBytes = 16 << 10
	// MaxHeaders bounds the number of headers.
	MaxHeaders = 128
	// MaxPayloadBytes is the largest payload that a store, which writes events to the outbox table, can be set to
	// accept. A store's default limit is lower, to fit the default limit on a message's size of every supported broker.
	MaxPayloadBytes = 16 << 20
)

// Validator is a rule of the application's own, which a store applies at enqueue.
// Its error should not quote the payload, since errors get logged.
type Validator func(Event) error

// Validate returns an [*InvalidEventError] if no store would accept the event.
// A store calls Validate at enqueue, and applies its own payload limit too.
func (e Event) Validate() error {
	for _, field := range []struct {
		name, value string
		limit       int
		required    bool
	}{
		{"AggregateID", e.AggregateID, MaxAggregateIDBytes, true},
		{"Type", e.Type, MaxNameBytes, true},
		{"AggregateType", e.AggregateType, MaxNameBytes, false},
		{"Topic", e.Topic, MaxNameBytes, false},
		{"ContentType", e.ContentType, MaxNameBytes, false},
	} {
		if field.required && field.value == "" {
			return &InvalidEventError{field.name, "is required"}
		}
		if problem := textProblem(field.value, field.limit); problem != "" {
			return &InvalidEventError{field.name, problem}
		}
	}
	if e.SchemaVersion < 0 || e.SchemaVersion > math.MaxInt32 {
		problem := fmt.Sprintf("is %d; use 1 to %d, or 0 for the default", e.SchemaVersion, math.MaxInt32)
		return &InvalidEventError{"SchemaVersion", problem}
	}
	if problem := headersProblem(e.Headers); problem != "" {
		return &InvalidEventError{"Headers", problem}
	}
	if problem := e.payloadProblem(); problem != "" {
		return &InvalidEventError{"Payload", problem}
	}
	return e.Schedule.validate()
}

// textProblem says what is wrong with a text, in words that follow the field's name, or returns "".
// headersProblem and payloadProblem do the same for their fields.
func textProblem(text string, limit int) string {
	switch {
	case len(text) > limit:
		return fmt.Sprintf("is %d bytes long; the limit is %d", len(text), limit)
	case !utf8.ValidString(text):
		return "is not valid UTF-8; encode binary data as hex or base64"
	case strings.ContainsRune(text, 0):
		return "contains a NUL character, which PostgreSQL cannot store; remove or encode it"
	}
	return ""
}

func headersProblem(headers map[string]string) string {
	if len(headers) > MaxHeaders {
		return fmt.Sprintf("has %d entries; the limit is %d", len(headers), MaxHeaders)
	}
	total := 0
	for name, value := range headers {
		if name == "" {
			return "has an empty name"
		}
		if problem := textProblem(name, MaxNameBytes); problem != "" {
			return "has a name that " + problem
		}
		if isReservedHeader(name) {
			return fmt.Sprintf("has the name %q, which the outbox sets itself; choose another", name)
		}
		if problem := textProblem(value, MaxHeadersBytes); problem != "" {
			return fmt.Sprintf("has a value for %q that %s", name, problem)
		}
		total += len(name) + len(value)
	}
	if total > MaxHeadersBytes {
		return fmt.Sprintf("add up to %d bytes; the limit is %d, so move data to the payload", total, MaxHeadersBytes)
	}
	return ""
}

func (e Event) payloadProblem() string {
	const cure = "; for other data, set ContentType"
	switch {
	case len(e.Payload) > MaxPayloadBytes:
		return fmt.Sprintf("is %d bytes long; the limit is %d, so store the data elsewhere and send a reference",
			len(e.Payload), MaxPayloadBytes)
	case e.ContentType == ContentTypeTombstone && len(e.Payload) > 0:
		return "must be empty in a tombstone; send the data in an event before it"
	case !e.IsJSON():
		return ""
	case len(e.Payload) == 0:
		return "is required; use {} for an event without data"
	case !utf8.Valid(e.Payload):
		return "is not valid UTF-8, as JSON must be" + cure
	case json.Valid(e.Payload):
		return ""
	}
	// Only the offset is reported: the decoder's own message quotes the payload.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(e.Payload, new(json.RawMessage))); ok {
		return fmt.Sprintf("is not valid JSON at byte %d%s", syntax.Offset, cure)
	}
	return "is not valid JSON" + cure
}
