package webhook

import (
	"bufio"
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
)

func FuzzAnEventsTextStaysInsideItsHeaders(f *testing.F) {
	for _, seed := range [][2]string{
		{"Authorization", "a"}, {"ce-subject", "주\r\nHost: b"}, {"content-type", "a\nb: c"}, {"traceparent", "\xff%"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		msg := message.NewMessage("id", nil)
		msg.Metadata[name] = value
		headers, err := new(Publisher).headersOf(transports.Message{Topic: value, Message: msg}, time.Now())
		if err != nil {
			require.ErrorIs(t, err, transports.ErrRejected)
			return
		}
		var wire bytes.Buffer
		require.NoError(t, (&http.Request{Method: http.MethodPost, URL: &url.URL{Host: "a.test"}, Header: headers}).Write(&wire))
		received, err := http.ReadRequest(bufio.NewReader(&wire))
		require.NoError(t, err)
		for got := range received.Header {
			require.Regexp(t, `^(User-Agent|Content-(Type|Length)|Trace(parent|state)|(Webhook|Outbox|Ce)-.+)$`, got)
		}
		all, err := url.ParseQuery(received.Header.Get("Outbox-Headers"))
		require.NoError(t, err)
		require.Equal(t, url.Values{name: {value}}, all)
		topic, err := url.PathUnescape(received.Header.Get("Outbox-Topic"))
		require.NoError(t, err)
		require.Equal(t, value, topic)
	})
}

func FuzzSecrets(f *testing.F) {
	f.Add("whsec_"+strings.Repeat("A", 32)+", ", "=")
	f.Add("'", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "k7Qz9xWk7Qz9xWk7Qz9xWk7Qz9xWk7Qz"
		keys, err := parseSecrets([]string{before + secret + after})
		if err != nil {
			require.NotContains(t, err.Error(), secret[:7])
			return
		}
		require.NotEmpty(t, keys)
		for _, key := range keys {
			require.True(t, len(key) >= minKeyBytes && len(key) <= maxKeyBytes)
		}
	})
}

func FuzzRetryAfterIsBounded(f *testing.F) {
	for _, seed := range []string{"120", "-1", "18446744073709551615", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, retryAfter string) {
		wait := reply{status: http.StatusTooManyRequests, retryAfter: retryAfter}.wait(false, time.Now())
		require.Positive(t, wait)
		require.LessOrEqual(t, wait, longestWait)
	})
}
