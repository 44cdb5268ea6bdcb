package outboxtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
)

// matches reports whether got has every field and header that is set in want.
func matches(got, want outbox.Event) bool {
	for name, value := range want.Headers {
		if actual, set := got.Headers[name]; !set || actual != value {
			return false
		}
	}
	return equalIfSet(got.ID, want.ID) &&
		equalIfSet(got.AggregateType, want.AggregateType) &&
		equalIfSet(got.AggregateID, want.AggregateID) &&
		equalIfSet(got.Type, want.Type) &&
		equalIfSet(got.Topic, want.Topic) &&
		equalIfSet(got.ContentType, want.ContentType) &&
		equalIfSet(got.SchemaVersion, want.SchemaVersion) &&
		(want.Payload == nil || hasPayload(got, want.Payload))
}

func equalIfSet[T comparable](got, want T) bool {
	var unset T
	return want == unset || got == want
}

func hasPayload(event outbox.Event, payload []byte) bool {
	return bytes.Equal(event.Payload, payload) || event.IsJSON() && sameJSON(event.Payload, payload)
}

// sameJSON reports whether two texts are valid JSON with the same value.
func sameJSON(a, b []byte) bool {
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()        // As floats, large ids would be taken for one another.
		_ = decoder.Decode(&value) // The text is known to be valid.
		return value
	}
	return json.Valid(a) && json.Valid(b) && reflect.DeepEqual(decode(a), decode(b))
}

// describe lists events for a test's failure message, each on a new line with the fields that are set.
func describe(events ...outbox.Event) string {
	var text strings.Builder
	writeIfSet := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, " %s %#.300q", label, value)
		}
	}
	for _, e := range events {
		text.WriteString("\n ")
		writeIfSet("topic", e.Topic)
		writeIfSet("aggregate type", e.AggregateType)
		writeIfSet("aggregate id", e.AggregateID)
		writeIfSet("type", e.Type)
		writeIfSet("payload", string(e.Payload))
		if len(e.Headers) > 0 {
			fmt.Fprintf(&text, " headers %q", e.Headers)
		}
		if e.SchemaVersion != 0 {
			fmt.Fprint(&text, " version ", e.SchemaVersion)
		}
		writeIfSet("name", e.Schedule.Name)
		if !e.Schedule.At.IsZero() {
			fmt.Fprint(&text, " at ", e.Schedule.At.UTC().Format(time.RFC3339Nano))
		}
		if e.Schedule.After != 0 {
			fmt.Fprint(&text, " after ", e.Schedule.After)
		}
		if e.ID != uuid.Nil {
			fmt.Fprint(&text, " id ", e.ID)
		}
	}
	return cmp.Or(text.String(), " nothing")
}
