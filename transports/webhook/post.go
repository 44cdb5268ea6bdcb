package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/transports"
)

// replyBodyTimeout is how long a reply's body is waited for. It is read only so that the connection can be used again.
const replyBodyTimeout = time.Second

// PublishBatch implements [transports.Transport], with a request for each message. It starts none once half of the
// time is gone, since a request that is cut off must be sent again.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	starting := ctx
	if deadline, isLimited := ctx.Deadline(); isLimited {
		var cancel context.CancelFunc
		starting, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	outcomes := make([]error, len(messages))
	var posting sync.WaitGroup
	for i, m := range messages {
		if !p.takeSlot(starting) {
			outcomes[i] = fmt.Errorf("%w: all %d requests to %s are in use", transports.ErrNotSent, cap(p.slots), p.url.Host)
			continue
		}
		posting.Go(func() {
			defer func() { <-p.slots }()
			outcomes[i] = p.post(ctx, m)
		})
	}
	posting.Wait()
	return outcomes
}

func (p *Publisher) takeSlot(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case p.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// post sends one message, and returns its outcome.
func (p *Publisher) post(ctx context.Context, m transports.Message) error {
	if err := p.checkMaySend(); err != nil {
		return err
	}
	headers, err := p.headersOf(m, time.Now())
	if err != nil {
		return err
	}
	var isConnected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { isConnected.Store(false) }, // The client may try another connection.
		GotConn: func(httptrace.GotConnInfo) { isConnected.Store(true) },
	})
	got, err := p.exchange(ctx, request{http.MethodPost, p.url, headers, m.Message.Payload})
	switch {
	case err == nil:
		return p.judge(got, m.Message.UUID, time.Now())
	case isConnected.Load() && (ctx.Err() != nil || p.reach(ctx) == nil):
		// The event may be what makes the handler hang or hang up. The forwarder finds out, from whether others get through.
		// An outage breaks the pooled connections too, so a broken one counts only if the server still answers.
		return err
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

// checkMaySend returns an outage while no request may be made.
func (p *Publisher) checkMaySend() error {
	if p.isClosed.Load() {
		return fmt.Errorf("%w: the publisher is closed", transports.ErrUnavailable)
	}
	return p.endpoint.checkQuiet(time.Now())
}

type request struct {
	method  string
	url     url.URL
	headers http.Header
	body    []byte
}

// exchange makes one request. Its error names the host, and no other part of the URL.
func (p *Publisher) exchange(ctx context.Context, r request) (reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prepared, err := http.NewRequestWithContext(ctx, r.method, p.url.String(), bytes.NewReader(r.body))
	if err != nil {
		return reply{}, p.explain(err)
	}
	prepared.URL, prepared.Header = &r.url, r.headers
	if user := r.url.User; user != nil {
		password, _ := user.Password()
		prepared.SetBasicAuth(user.Username(), password)
	}
	response, err := p.client.RoundTrip(prepared)
	if err != nil {
		return reply{}, p.explain(err)
	}
	defer response.Body.Close()
	defer time.AfterFunc(replyBodyTimeout, cancel).Stop()
	_, _ = io.CopyN(io.Discard, response.Body, maxReplyBytes) // The status is the whole answer.
	return reply{status: response.StatusCode, retryAfter: response.Header.Get("Retry-After")}, nil
}

func (p *Publisher) explain(err error) error {
	if withURL, found := errors.AsType[*url.Error](err); found {
		err = withURL.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from %s in time; have it answer sooner, or raise the publish time-out: %w", p.url.Host, err)
	}
	if strings.Contains(err.Error(), "malformed") { // Go quotes the reply, which could echo the request.
		return fmt.Errorf("the answer from %s is not HTTP; check the port, and whether it takes https://", p.url.Host)
	}
	return fmt.Errorf("no answer from %s: %w", p.url.Host, err)
}
