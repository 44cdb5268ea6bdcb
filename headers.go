package outbox

import (
	"slices"
	"strings"
)

// Names of the headers that the forwarder, which publishes events to the broker, sets on each message.
const (
	// HeaderID is the event's id, which is also the message's UUID in the Watermill messaging library.
	HeaderID = "id"
	// HeaderEventType is [Event.Type].
	HeaderEventType = "event_type"
	// HeaderAggregateType is [Event.AggregateType], which may be empty.
	HeaderAggregateType = "aggregate_type"
	// HeaderAggregateID is [Event.AggregateID].
	HeaderAggregateID = "aggregate_id"
	// HeaderOccurredAt is the database's time at enqueue, in RFC 3339 and UTC.
	HeaderOccurredAt = "occurred_at"
	// HeaderSequence is a decimal number that rises, with gaps, among the events
	// that have the same topic and aggregate id.
	HeaderSequence = "sequence"
	// HeaderSchemaVersion is [Event.SchemaVersion] in decimal.
	HeaderSchemaVersion = "schema_version"
	// HeaderContentType is the payload's media type.
	HeaderContentType = "content-type"
	// HeaderTraceParent is the W3C trace context, if the event has one.
	HeaderTraceParent = "traceparent"
	// HeaderTraceState is the W3C trace state, if the event has one.
	HeaderTraceState = "tracestate"
	// HeaderTenant is the schema that the event came from. Only a forwarder of many tenants sets
	// it, in the place of any header of that name that the event has.
	HeaderTenant = "tenant_schema"
)

// reservedHeaders is the names that an event's own headers may not have. The outbox table's
// insert trigger has the same list, for writers that use plain SQL.
var reservedHeaders = []string{
	HeaderID, HeaderEventType, HeaderAggregateType, HeaderAggregateID, HeaderOccurredAt, HeaderSequence,
	HeaderSchemaVersion, HeaderContentType, HeaderTraceParent, HeaderTraceState, "_watermill_message_uuid",
}

func isReservedHeader(name string) bool {
	// Only ASCII letters may differ in case, as in the table's trigger. ToLower also turns "İd"
	// into "id", which is a byte shorter, so comparing the lengths rules such names out.
	lower := strings.ToLower(name)
	return len(lower) == len(name) && slices.Contains(reservedHeaders, lower)
}
