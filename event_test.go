package outbox_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
)

func ExampleNewEvent() {
	type paid struct {
		Cents int `json:"cents"`
	}
	event, err := outbox.NewEvent("order", "42", "order.paid", paid{Cents: 1999})
	fmt.Println(event.Destination(), string(event.Payload), event.ID.Version(), err)
	// Output: order {"cents":1999} VERSION_7 <nil>
}

func TestNewEventReportsAPayloadThatIsNotJSON(t *testing.T) {
	_, err := outbox.NewEvent("order", "42", "order.paid", make(chan int))
	require.ErrorContains(t, err, `encode the payload of "order.paid"`)
}

func TestDestination(t *testing.T) {
	require.Equal(t, "billing", outbox.Event{Topic: "billing", AggregateType: "order"}.Destination())
	require.Equal(t, "order", outbox.Event{AggregateType: "order"}.Destination())
	require.Equal(t, "events", outbox.Event{}.Destination())
}

func manyHeaders(count, valueBytes int) map[string]string {
	headers := map[string]string{}
	for i := range count {
		headers["h"+strconv.Itoa(i)] = strings.Repeat("v", valueBytes)
	}
	return headers
}

func TestValidateRefuses(t *testing.T) {
	const secret = "s3cret"
	long := strings.Repeat("x", outbox.MaxNameBytes+1)
	for _, c := range []struct {
		field, reason string
		spoil         func(*outbox.Event)
	}{
		{"AggregateID", "required", func(e *outbox.Event) { e.AggregateID = "" }},
		{"AggregateID", "limit is 1024", func(e *outbox.Event) { e.AggregateID = strings.Repeat("한", 342) }},
		{"AggregateID", "NUL", func(e *outbox.Event) { e.AggregateID = "a\x00" }},
		{"Type", "required", func(e *outbox.Event) { e.Type = "" }},
		{"Type", "limit is 255", func(e *outbox.Event) { e.Type = long }},
		{"AggregateType", "UTF-8", func(e *outbox.Event) { e.AggregateType = "\xff" }},
		{"Topic", "limit is 255", func(e *outbox.Event) { e.Topic = long }},
		{"ContentType", "limit is 255", func(e *outbox.Event) { e.ContentType = long }},
		{"SchemaVersion", "is -1", func(e *outbox.Event) { e.SchemaVersion = -1 }},
		{"Headers", "empty name", func(e *outbox.Event) { e.Headers = map[string]string{"": secret} }},
		{"Headers", "limit is 255", func(e *outbox.Event) { e.Headers = map[string]string{long: secret} }},
		{"Headers", "sets itself", func(e *outbox.Event) { e.Headers = map[string]string{"Content-Type": secret} }},
		{"Headers", "NUL", func(e *outbox.Event) { e.Headers = map[string]string{"a": secret + "\x00"} }},
		{"Headers", "limit is 128", func(e *outbox.Event) { e.Headers = manyHeaders(129, 1) }},
		{"Headers", "limit is 16384", func(e *outbox.Event) { e.Headers = manyHeaders(17, 1000) }},
		{"Payload", "required", func(e *outbox.Event) { e.Payload = nil }},
		{"Payload", "at byte 6", func(e *outbox.Event) { e.Payload = []byte(`{"a":` + secret + `}`) }},
		{"Payload", "tombstone", func(e *outbox.Event) { e.ContentType = outbox.ContentTypeTombstone }},
		{"Payload", "UTF-8", func(e *outbox.Event) { e.Payload = []byte("\"\xff\"") }},
		{"Payload", "not valid JSON", func(e *outbox.Event) { e.ContentType, e.Payload = "Application/LD+JSON; v=1", []byte(secret) }},
		{"Payload", "send a reference", func(e *outbox.Event) { e.Payload = make([]byte, outbox.MaxPayloadBytes+1) }},
	} {
		t.Run(c.field+" "+c.reason, func(t *testing.T) {
			event := outbox.Event{AggregateID: "1", Type: "t", Payload: []byte("{}")}
			require.NoError(t, event.Validate())
			c.spoil(&event)
			err := event.Validate()
			var invalid *outbox.InvalidEventError
			require.ErrorAs(t, err, &invalid)
			require.ErrorIs(t, err, outbox.ErrInvalidEvent)
			require.Equal(t, c.field, invalid.Field)
			require.Contains(t, invalid.Reason, c.reason)
			require.NotContains(t, err.Error(), secret)
		})
	}
}

func TestValidateAcceptsAnyBytesUnderAnotherContentType(t *testing.T) {
	for _, payload := range [][]byte{nil, {0xff, 0}} {
		event := outbox.Event{AggregateID: "1", Type: "t", ContentType: "application/x-protobuf", Payload: payload}
		require.NoError(t, event.Validate())
	}
}
