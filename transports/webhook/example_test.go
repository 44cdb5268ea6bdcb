package webhook_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/transports/webhook"
)

func Example() {
	const secret = "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBhbiBleGFtcGxl"
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A real endpoint also verifies the signature, with a Standard Webhooks library.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Println(r.Header.Get("Outbox-Topic"), string(body))
	}))
	defer endpoint.Close()

	// A service hands the publisher to forwarder.New instead.
	publisher, err := webhook.New(endpoint.URL, webhook.Config{Secrets: []string{secret}})
	if err != nil {
		panic(err)
	}
	defer publisher.Close()
	if err := publisher.Publish("invoice", message.NewMessage(uuid.NewString(), []byte(`{"cents": 1999}`))); err != nil {
		panic(err)
	}
	// Output: invoice {"cents": 1999}
}
