package integration

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/google/uuid"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/cloudevents"
)

func webhookSecret(b byte, size int) string {
	return "whsec_" + base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{b}, size))
}

// openWebhook returns a publisher with these secrets, and the requests that it makes, with their bodies in memory.
func openWebhook(t *testing.T, secrets string) (transports.Publisher, <-chan *http.Request) {
	t.Helper()
	requests := make(chan *http.Request, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r = r.Clone(t.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		requests <- r
	}))
	t.Cleanup(endpoint.Close)
	t.Setenv("OUTBOX_WEBHOOK_SECRET", secrets)
	publisher, err := brokers.Open(endpoint.URL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, publisher.Close()) })
	return publisher, requests
}

func TestTheStandardWebhooksLibraryVerifiesARequestByEitherSecret(t *testing.T) {
	retired, current := webhookSecret(0xfb, 32), webhookSecret(0xff, 64)
	for _, typed := range []string{retired + " " + current, `"` + retired + ", " + strings.TrimRight(current, "=") + "\"\r\n"} {
		publisher, requests := openWebhook(t, typed)
		for _, payload := range []string{`{"name": "김민수"}`, "\x00\xff", ""} {
			sent := message.NewMessage(uuid.NewString(), []byte(payload))
			require.NoError(t, publisher.Publish("t", sent))
			got := <-requests
			body, _ := io.ReadAll(got.Body)
			require.Equal(t, []string{payload, sent.UUID}, []string{string(body), got.Header.Get("Webhook-Id")})
			for secret, isKnown := range map[string]bool{retired: true, current: true, webhookSecret(1, 32): false} {
				verifier, err := standardwebhooks.NewWebhook(secret)
				require.NoError(t, err)
				require.Equal(t, isKnown, verifier.Verify(body, got.Header) == nil)
				require.Error(t, verifier.Verify(append(body, ' '), got.Header))
			}
		}
	}
}

func TestTheCloudEventsLibraryReadsAWebhook(t *testing.T) {
	publisher, requests := openWebhook(t, webhookSecret(1, 32))
	transport, err := cloudevents.Wrap(publisher, "/shop/orders")
	require.NoError(t, err)
	sent := message.NewMessage(uuid.NewString(), []byte(`{"cents":5}`))
	sent.Metadata = message.Metadata{outbox.HeaderEventType: "order.paid", outbox.HeaderOccurredAt: "2026-01-02T03:04:05Z"}
	require.NoError(t, transport.PublishBatch(t.Context(), []transports.Message{{Topic: "t", Key: "order-1", Message: sent}})[0])
	event, err := cehttp.NewEventFromHTTPRequest(<-requests)
	require.NoError(t, err)
	require.NoError(t, event.Validate())
	require.Equal(t, []string{sent.UUID, "/shop/orders", "order.paid", "order-1", `{"cents":5}`},
		[]string{event.ID(), event.Source(), event.Type(), event.Subject(), string(event.Data())})
}
