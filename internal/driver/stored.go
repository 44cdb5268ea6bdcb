package driver

import (
	"cmp"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/outbox/outbox"
)

// SetHeaders decodes an event's headers column, which may be nil. Malformed headers can be why an
// event is a dead letter, which must still be shown and exported, so they become one header.
func (e *StoredEvent) SetHeaders(column []byte) {
	if column != nil && json.Unmarshal(column, &e.Headers) != nil {
		e.Headers = map[string]string{"malformed": string(column)}
	}
}

// CompleteParked fills in the fields that a parked message has only in its headers. The caller has put any
// payload in PayloadBinary, from where it moves to Payload if it is JSON.
func (e *StoredEvent) CompleteParked(headers map[string]string, withPayloads bool) {
	e.AggregateType, e.ContentType = headers[outbox.HeaderAggregateType], headers[outbox.HeaderContentType]
	e.TraceParent, e.TraceState = headers[outbox.HeaderTraceParent], headers[outbox.HeaderTraceState]
	// Another producer may put anything in this header. What is not a number shows as 0.
	e.SchemaVersion, _ = strconv.Atoi(cmp.Or(headers[outbox.HeaderSchemaVersion], "1"))
	if withPayloads {
		e.Headers = headers
	}
	if utf8.Valid(e.PayloadBinary) && json.Valid(e.PayloadBinary) {
		e.Payload, e.PayloadBinary = string(e.PayloadBinary), nil
	}
}
