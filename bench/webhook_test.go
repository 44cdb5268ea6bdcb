package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/webhook"
)

const endpointDelay = 50 * time.Millisecond

// BenchmarkWebhook drains a backlog of 1,000 keys to an endpoint that takes 50 ms, beside the same requests
// made from memory with no relay.
func BenchmarkWebhook(b *testing.B) {
	b.Setenv("OUTBOX_WEBHOOK_SECRET", "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBhbiBleGFtcGxl")
	s := newStage(b, brokerKind{"webhook", startEndpoint})
	const count = 20_000
	load := workload{keys: 1000, topics: 1, payloadBytes: standard.payloadBytes}
	wide := ours.named("outbox-500")
	wide.job.Flags = []string{"--webhook-concurrency", "500"}
	for range *rounds {
		s.try(b, brokerAlone, load, func(t *trial) { t.record("events/s", t.sendDirectly(count)) })
		s.try(b, ours, load, func(t *trial) { t.recordCosts(t.drain(count), count) })
		s.try(b, wide, load, func(t *trial) { t.record("events/s", t.drain(count).perSecond) })
	}
	s.compare("events/s", ours.name, brokerAlone.name)
}

// endpoint notes each request in the ledger of the trial that is open.
type endpoint struct {
	url    string
	ledger atomic.Pointer[ledger]
}

func startEndpoint(tb testing.TB) broker {
	e := &endpoint{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// What cannot be read is left empty, which the checker finds wrong.
		body, _ := io.ReadAll(r.Body)
		headers, _ := url.ParseQuery(r.Header.Get("Outbox-Headers"))
		time.Sleep(endpointDelay)
		e.ledger.Load().delivered(0, r.Header.Get("Webhook-Id"), headers.Get, body)
	}))
	tb.Cleanup(server.Close)
	e.url = server.URL
	return e
}

func (e *endpoint) URL() string { return e.url }

func (e *endpoint) open(tb testing.TB, l *ledger) topics {
	e.ledger.Store(l)
	return requests{l, tb, e.url}
}

type requests struct {
	*ledger
	tb  testing.TB
	url string
}

func (r requests) stored() int {
	_, delivered := r.counts()
	return delivered
}

func (requests) consume(context.Context) error { return nil }

// pipeline has as many senders as a relay, each with a share of the keys.
func (r requests) pipeline(messages []transports.Message) func() {
	publisher, err := webhook.Open(r.url)
	require.NoError(r.tb, err)
	shares, senderOf := make([][]transports.Message, webhook.DefaultConcurrency), map[string]int{}
	for _, m := range messages {
		if _, isKnown := senderOf[m.Key]; !isKnown {
			senderOf[m.Key] = len(senderOf) % len(shares)
		}
		shares[senderOf[m.Key]] = append(shares[senderOf[m.Key]], m)
	}
	return func() {
		defer publisher.Close()
		group, ctx := errgroup.WithContext(r.tb.Context())
		for _, share := range shares {
			group.Go(func() (err error) {
				for i := 0; i < len(share) && err == nil; i++ {
					err = publisher.PublishBatch(ctx, share[i:i+1])[0]
				}
				return err
			})
		}
		require.NoError(r.tb, group.Wait())
	}
}
