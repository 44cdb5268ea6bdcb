// Package wire turns a stored event into the message that a broker carries and consumers see. The headers are the same
// on every broker, and docs/brokers.md lists them.
package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

var errMalformedHeaders = fmt.Errorf("%w: its headers column is not a JSON object of strings", transports.ErrRejected)

// Message returns the message for a stored event. The body is the payload, and the headers are the event's own with the
// outbox's added. If the stored headers are malformed, the error wraps [transports.ErrRejected].
func Message(record *driver.Record, topicPrefix string) (transports.Message, error) {
	var own map[string]string
	// The events table's trigger refuses malformed headers, but it skips a row that its writer has flagged as already
	// checked. So malformed headers can still get this far.
	if record.Headers != nil && json.Unmarshal(record.Headers, &own) != nil {
		return transports.Message{}, errMalformedHeaders
	}
	msg := message.NewMessage(record.ID.String(), record.Payload)
	headers := msg.Metadata
	maps.Copy(headers, own)
	headers[outbox.HeaderID] = msg.UUID
	headers[outbox.HeaderEventType] = record.Type
	headers[outbox.HeaderAggregateType] = record.AggregateType
	headers[outbox.HeaderAggregateID] = record.AggregateID
	headers[outbox.HeaderOccurredAt] = record.CreatedAt.UTC().Format(time.RFC3339Nano)
	// An event that is replayed, which is sent again from the history, carries the sequence number of its original.
	headers[outbox.HeaderSequence] = strconv.FormatInt(cmp.Or(record.ReplayOf, record.Sequence), 10)
	headers[outbox.HeaderSchemaVersion] = strconv.Itoa(record.SchemaVersion)
	headers[outbox.HeaderContentType] = record.ContentType
	if record.TraceParent != "" {
		headers[outbox.HeaderTraceParent] = record.TraceParent
	}
	if record.TraceState != "" {
		headers[outbox.HeaderTraceState] = record.TraceState
	}
	result := transports.Message{Topic: topicPrefix + record.Topic, Key: record.AggregateID, Message: msg}
	if record.ReplayOf != 0 {
		result.ReplayID = record.Sequence
	}
	return result, nil
}
