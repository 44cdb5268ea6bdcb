package webhook

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// An event's headers do not become HTTP's own. They could then set Authorization or Host, and HTTP would change their case and
// refuse much of their text. They go together in Outbox-Headers, encoded as a form is. The few that HTTP software acts on are
// repeated under their usual names.

var cloudEventsHeader = regexp.MustCompile(`^ce-[a-z0-9]+$`)

// headersOf returns the signed headers of a message's request, or an error if HTTP cannot carry the message.
func (p *Publisher) headersOf(m transports.Message, now time.Time) (http.Header, error) {
	id, metadata := m.Message.UUID, m.Message.Metadata
	if id == "" || id != escape(id) {
		return nil, fmt.Errorf("%w: its id must be printable ASCII without spaces, %% or quotes", transports.ErrRejected)
	}
	timestamp := strconv.FormatInt(now.Unix(), 10)
	headers := http.Header{
		"User-Agent":        {"outbox"},
		"Webhook-Id":        {id},
		"Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {p.keys.sign(id, timestamp, m.Message.Payload)},
		"Outbox-Topic":      {escape(m.Topic)},
		"Outbox-Event-Type": {escape(metadata[outbox.HeaderEventType])},
	}
	all := url.Values{}
	for name, value := range metadata {
		all.Set(name, value)
		switch {
		case name == outbox.HeaderContentType || name == outbox.HeaderTraceParent || name == outbox.HeaderTraceState:
			if strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
				return nil, fmt.Errorf("%w: its %s has a control character", transports.ErrRejected, name)
			}
			headers.Set(name, value)
		case cloudEventsHeader.MatchString(name):
			headers.Set(name, escape(value))
		}
	}
	headers.Set("Outbox-Headers", all.Encode())
	headers.Set("Content-Type", cmp.Or(headers.Get("Content-Type"), "application/json"))
	return headers, nil
}

// escape percent-encodes just the bytes that the CloudEvents binding for HTTP names, so that ordinary values need no decoding.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b > '~' || b == '"' || b == '%' {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
