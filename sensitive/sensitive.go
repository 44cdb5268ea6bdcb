// Package sensitive keeps card numbers, Korean resident registration numbers and
// bearer tokens out of events. It is opt-in:
//
//	store.Config{Validators: []outbox.Validator{sensitive.Check}}
//
// It catches mistakes, and is no guarantee: it does not see through encodings such as base64, and it lets
// ungrouped digits pass in a field named like an id, an amount or a time.
package sensitive

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox/outbox"
)

// Check is an [outbox.Validator]. It looks at the aggregate id, the headers and the
// payload. Its error names the field and never the value.
func Check(event outbox.Event) error {
	// The aggregate id of an "order" is judged like a field named "order_id", since a field's name affects
	// whether its digits count as a secret.
	if kind := detect(event.AggregateType+"_id", event.AggregateID); kind != "" {
		return refusal("AggregateID", kind, "")
	}
	for _, name := range slices.Sorted(maps.Keys(event.Headers)) {
		if kind := detect("", name); kind != "" {
			return refusal("Headers", kind, " in a name")
		}
		if kind := detect(name, event.Headers[name]); kind != "" {
			return refusal("Headers", kind, " at "+showName(name))
		}
	}
	if kind, where := detectInPayload(event); kind != "" {
		return refusal("Payload", kind, where)
	}
	return nil
}

func refusal(field, kind, where string) error {
	reason := "has what looks like " + kind + where + "; remove, mask or tokenise it"
	return &outbox.InvalidEventError{Field: field, Reason: reason}
}

// detectInPayload returns the kind of the first secret in an event's payload, or "".
// For JSON it also says where the secret is, in words such as " at $.payment.card".
func detectInPayload(event outbox.Event) (kind, where string) {
	if !event.IsJSON() || !json.Valid(event.Payload) {
		return detect("", string(event.Payload)), ""
	}
	decoder := json.NewDecoder(bytes.NewReader(event.Payload))
	decoder.UseNumber()
	kind, path := searchValue(decoder, "")
	return kind, " at $" + path
}

// searchValue reads the decoder's next value, which belongs to the named field, and returns the kind of the first
// secret in it and the path to that secret. The JSON must be valid, so the decoder's errors are ignored.
// It reads token by token, because decoding into a map would hide the first of two fields with the same name.
func searchValue(decoder *json.Decoder, field string) (kind, path string) {
	token, _ := decoder.Token()
	switch value := token.(type) {
	case string:
		return detect(field, value), ""
	case json.Number:
		return detectInNumber(field, value.String()), ""
	case json.Delim:
		if value == '[' {
			return searchArray(decoder, field)
		}
		return searchObject(decoder, field)
	}
	return "", ""
}

// searchArray is searchValue for an array whose opening bracket has been read. Its elements share its field's name.
func searchArray(decoder *json.Decoder, field string) (kind, path string) {
	for index := 0; decoder.More(); index++ {
		if kind, path = searchValue(decoder, field); kind != "" {
			return kind, "[" + strconv.Itoa(index) + "]" + path
		}
	}
	_, _ = decoder.Token() // The closing bracket.
	return "", ""
}

// searchObject is searchValue for an object whose opening brace has been read.
func searchObject(decoder *json.Decoder, field string) (kind, path string) {
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		// An object may be a map whose keys are data. Such keys are mostly ids, and are judged like ids.
		if kind = detect("id", name); kind != "" {
			return kind, ", in a field's name"
		}
		if kind, path = searchValue(decoder, qualify(field, name)); kind != "" {
			return kind, "." + showName(name) + path
		}
	}
	_, _ = decoder.Token() // The closing brace.
	return "", ""
}

// qualify returns the name by which to judge a nested field. A name such as "number" says
// nothing alone, so it gets its parent's name: order.number is judged as "order_number".
func qualify(parent, name string) string {
	if slices.Contains([]string{"number", "no", "num", "value", "id"}, strings.ToLower(name)) {
		return parent + "_" + name
	}
	return name
}

var manyDigits = regexp.MustCompile(`\d{6}`)

// showName returns a field's or header's name for an error message, with control characters escaped.
// A name that is long or has many digits may itself be a secret, and is shown as "*".
func showName(name string) string {
	if len(name) > 64 || manyDigits.MatchString(name) {
		return "*"
	}
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}
