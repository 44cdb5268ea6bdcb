// Package sensitive keeps card numbers, Korean resident registration numbers and
// bearer tokens out of events. It is opt-in:
//
//	store.Config{Validators: []outbox.Validator{sensitive.Check}}
//
// It catches mistakes, and is no guarantee: it does not see through encodings such as
// base64, and it gives a run of digits in a field named like an id, an amount or a
// time the benefit of the doubt.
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
	kind, where := "", ""
	if event.IsJSON() && json.Valid(event.Payload) {
		decoder := json.NewDecoder(bytes.NewReader(event.Payload))
		decoder.UseNumber()
		kind, where = walk(decoder, "")
		where = " at $" + where
	} else {
		kind = detect("", string(event.Payload))
	}
	if kind != "" {
		return refusal("Payload", kind, where)
	}
	return nil
}

func refusal(field, kind, where string) error {
	return &outbox.InvalidEventError{Field: field, Reason: "has what looks like " + kind + where + "; remove, mask or tokenise it"}
}

// walk searches the next value of valid JSON, which belongs to the named field. It
// reads tokens, because decoding to a map would hide the first of two equal names.
func walk(decoder *json.Decoder, field string) (kind, path string) {
	switch token, _ := decoder.Token(); value := token.(type) {
	case string:
		return detect(field, value), ""
	case json.Number:
		return detectInNumber(field, value.String()), ""
	case json.Delim:
		for index := 0; decoder.More(); index++ {
			if value == '[' {
				if kind, path = walk(decoder, field); kind != "" {
					return kind, "[" + strconv.Itoa(index) + "]" + path
				}
				continue
			}
			token, _ := decoder.Token()
			name, _ := token.(string)
			if kind = detect("id", name); kind != "" {
				return kind, ", in a field's name"
			}
			if kind, path = walk(decoder, qualify(field, name)); kind != "" {
				return kind, "." + showName(name) + path
			}
		}
		_, _ = decoder.Token() // The closing bracket.
	}
	return "", ""
}

// qualify reads order.number as "order number", since "number" alone says nothing.
func qualify(parent, name string) string {
	if slices.Contains([]string{"number", "no", "num", "value", "id"}, strings.ToLower(name)) {
		return parent + "_" + name
	}
	return name
}

var manyDigits = regexp.MustCompile(`\d{6}`)

// showName hides a name that may itself be data.
func showName(name string) string {
	if len(name) > 64 || manyDigits.MatchString(name) {
		return "*"
	}
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}
