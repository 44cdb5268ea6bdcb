// Package webhook posts each event to an HTTP endpoint, signed as Standard Webhooks specifies. The body is the payload.
// Different keys go in parallel, and a key's next event goes only once the endpoint has answered the last with a 2xx.
//
// The address comes from the URL alone. No event can change it, and no redirect is followed.
package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
)

// DefaultConcurrency is the default of [Config.Concurrency].
const DefaultConcurrency = 100

const (
	// maxReplyBytes bounds a reply's headers, and how much of its body is read.
	maxReplyBytes = 64 << 10
	// idleTimeout is how long an unused connection is kept, and silenceTimeout how long one may fail to show life.
	idleTimeout    = 30 * time.Second
	silenceTimeout = 10 * time.Second
)

// Config holds a publisher's settings.
type Config struct {
	// Secrets sign each request, and a receiver needs any one of them. Give the old and the new while they are rotated. Each
	// is "whsec_" and then 24 to 64 bytes in base64. By default they are read from the environment variable
	// OUTBOX_WEBHOOK_SECRET, where spaces or commas separate them.
	Secrets []string
	// Concurrency is the most requests at once, up to [transports.MaxConcurrency]. The default is 100. The most events a
	// second is this number divided by the seconds that the endpoint takes over one.
	Concurrency int
	// HTTPTransport is for a client certificate, a private authority or a dialer. It is cloned. The default trusts the
	// system's authorities, and uses the proxy in HTTPS_PROXY or HTTP_PROXY.
	HTTPTransport *http.Transport
}

// Publisher is a [transports.Publisher] for one endpoint. It is safe for concurrent use.
type Publisher struct {
	url url.URL
	// client is not an [http.Client], so that nothing could follow a redirect.
	client *http.Transport
	keys   signingKeys
	// slots is a semaphore for requests.
	slots    chan struct{}
	endpoint endpointState
	isClosed atomic.Bool
}

// Open is [New] with the default settings.
func Open(url string) (*Publisher, error) { return New(url, Config{}) }

// New returns a publisher for an http:// or https:// URL. It does not connect. The path and the parameters belong to
// the endpoint, and stay out of errors, as they may hold a token. A user and a password are sent as basic authentication.
func New(url string, config Config) (*Publisher, error) {
	address, urlErr := parseURL(url)
	if len(config.Secrets) == 0 {
		config.Secrets = []string{os.Getenv(secretVariable)}
	}
	keys, secretErr := parseSecrets(config.Secrets)
	if err := cmp.Or(urlErr, secretErr); err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	concurrency := cmp.Or(config.Concurrency, DefaultConcurrency)
	if err := settings.Within("Concurrency", concurrency, 1, transports.MaxConcurrency); err != nil {
		return nil, err
	}
	return &Publisher{
		url: address, keys: keys, slots: make(chan struct{}, concurrency), client: newClient(config.HTTPTransport, concurrency),
	}, nil
}

func parseURL(raw string) (url.URL, error) {
	parsed, err := urls.Parse(raw, "http", "https")
	switch {
	case err != nil:
		return url.URL{}, err
	case len(parsed.Hosts) > 1:
		return url.URL{}, errors.New("the URL has several hosts; give one, and mirror the topic to reach another")
	case strings.HasPrefix(parsed.Host, "sqs.") && strings.HasSuffix(parsed.Host, ".amazonaws.com"):
		return url.URL{}, errors.New("the URL is that of an SQS queue; write sqs://REGION, and name the topic as the queue")
	case strings.ContainsAny(urls.Clean(raw), "{}"):
		return url.URL{}, errors.New("the URL takes no {placeholder}; give each topic a route, or read the header Outbox-Topic")
	case strings.Contains(urls.Clean(raw), " "):
		return url.URL{}, errors.New("the URL has a space; remove it or write it as %20")
	}
	return parsed.URL, nil
}

func newClient(base *http.Transport, concurrency int) *http.Transport {
	transport := cmp.Or(base, &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = concurrency, concurrency
	transport.MaxResponseHeaderBytes = maxReplyBytes
	transport.DisableCompression = true
	transport.IdleConnTimeout = cmp.Or(transport.IdleConnTimeout, idleTimeout)
	transport.TLSHandshakeTimeout = cmp.Or(transport.TLSHandshakeTimeout, silenceTimeout)
	// HTTP/2 sends every request on one connection, which would stay in use for minutes after its far end had vanished.
	transport.HTTP2 = cmp.Or(transport.HTTP2, &http.HTTP2Config{SendPingTimeout: silenceTimeout, PingTimeout: silenceTimeout})
	return transport
}

// Traits implements [transports.Transport].
func (p *Publisher) Traits() transports.Traits {
	return transports.Traits{System: "webhook", MaxSingleRequests: cap(p.slots)}
}

// Publish implements Watermill's publisher, and waits for every answer.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Close closes the idle connections, and fails later calls. It is safe to repeat.
func (p *Publisher) Close() error {
	p.isClosed.Store(true)
	p.client.CloseIdleConnections()
	return nil
}
