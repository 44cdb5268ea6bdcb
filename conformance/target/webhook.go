package target

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/harness/receiver"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/webhook"
)

// Webhook returns a broker that is an endpoint in this process, and a function for [Faults.KillBroker]. The URL names a free
// port on this machine, as in http://127.0.0.1:8099, where the endpoint listens while it is in use. A trial's events
// therefore never reach a real endpoint.
func Webhook(url string) (Broker, Kill, error) {
	parsed, err := urls.Parse(url, "http")
	if err != nil || !urls.IsLoopback(parsed.Hostname()) || parsed.Port() == "" {
		return Broker{}, nil, errors.New("a trial listens for its own webhooks; give a free port, as in http://127.0.0.1:8099")
	}
	endpoint, marks := receiver.New(parsed.Host), new(bookmarks)
	secret := "whsec_" + (rand.Text() + rand.Text())[:44] // Those letters and digits are base64 too.
	return Broker{
			Open: func(dial Dial) (transports.Transport, error) {
				publisher, err := webhook.New(url, webhook.Config{
					Secrets: []string{secret}, HTTPTransport: &http.Transport{DialContext: dial},
				})
				if err == nil {
					err = endpoint.Acquire()
				}
				return asInterface[transports.Transport](publisherToOwnEndpoint{publisher, endpoint}, err)
			},
			OpenSubscriber: func(Dial, string) (message.Subscriber, error) {
				return newStoredReader(endpoint.Read, marks, func() error { return nil }), nil
			},
			CreateTopic: func(_ context.Context, topic string) error { return endpoint.CreateTopic(topic) },
			DeleteTopic: func(_ context.Context, topic string) error { return endpoint.DeleteTopic(topic) },
			Poison:      oversize,
			Durability: func(context.Context, string) (Durability, error) {
				return Durability{Promise: "only in memory", Settings: "an endpoint in this process, which answers at once"}, nil
			},
		}, func(context.Context, string) (func(context.Context) error, error) {
			return func(context.Context) error { return endpoint.SetDown(false) }, endpoint.SetDown(true)
		}, nil
}

// publisherToOwnEndpoint keeps the endpoint listening until it is closed.
type publisherToOwnEndpoint struct {
	*webhook.Publisher
	endpoint *receiver.Receiver
}

func (p publisherToOwnEndpoint) Close() error {
	return errors.Join(p.Publisher.Close(), p.endpoint.Release())
}
