package testenv

import (
	"strings"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
)

// Event returns a valid event with an empty JSON object as payload. The label becomes its type, by which tests tell it apart.
func Event(topic, key, label string) outbox.Event {
	return outbox.Event{Topic: topic, AggregateID: key, Type: label, Payload: []byte(`{}`)}
}

// AwkwardEvents are valid events that careless quoting, encoding or JSON handling would change. Tests must not modify them.
var AwkwardEvents = []outbox.Event{
	{AggregateID: "1", Type: "odd", Payload: []byte(" {\"z\" :1,\n\t\"a\":[ 1.10, 1e2 ],\"a\":null}\r\n")},
	{AggregateType: "주문", AggregateID: "한국어", Type: "결제", Payload: []byte(`{"이름":"김민수 😀"}`)},
	{
		AggregateID: `NULL`, Type: `"{a,b}" \`, Topic: `'; --$1?`,
		Payload: []byte(`["\u0000","\ud800","\\\"",12345678901234567890]`),
	},
	{AggregateID: " ", Type: "binary", ContentType: "application/x-protobuf", Payload: []byte{0, 0xff, '\\', '"', 0x80}},
	{AggregateID: "1", Type: "empty", ContentType: "text/plain", Payload: []byte{}},
	{AggregateID: "1", Type: "deep", Payload: []byte(strings.Repeat("[", 10_000) + strings.Repeat("]", 10_000))},
	{
		ID: uuid.MustParse("00000000-0000-4000-8000-000000000001"), AggregateID: "1", Type: "full", SchemaVersion: 7,
		ContentType: "application/ld+json", Payload: []byte(`null`), Headers: map[string]string{"tenant": `a"\<b>`, "이름": ""},
	},
}
