package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
)

// answerMemory is how long a reply to an event stands in for a ping, so that failing events do not double the requests.
const answerMemory = time.Second

var errOnlyAnEventTells = fmt.Errorf("only an event can show whether an endpoint takes events: %w", errors.ErrUnsupported)

// Ping implements [transports.Transport], with "OPTIONS *", which goes to the server and not to the endpoint's handler.
// It reports an endpoint that cannot be reached, or that has asked for a wait. For any other it returns [errors.ErrUnsupported],
// and never nil: the endpoint could still be failing every event, and the forwarder would then blame the events.
func (p *Publisher) Ping(ctx context.Context) error {
	if err := p.checkMaySend(); err != nil {
		return err
	}
	if !p.endpoint.hasAnsweredSince(time.Now().Add(-answerMemory)) {
		if err := p.reach(ctx); err != nil {
			return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
		}
	}
	return errOnlyAnEventTells
}

// reach asks whether the server is there, without troubling the endpoint's handler.
func (p *Publisher) reach(ctx context.Context) error {
	_, err := p.probe(ctx, url.URL{Scheme: p.url.Scheme, Host: p.url.Host, Opaque: "*"})
	return err
}

// probe fails only if there is no reply, since an endpoint that takes events may answer OPTIONS with any status.
func (p *Publisher) probe(ctx context.Context, target url.URL) (reply, error) {
	return p.exchange(ctx, request{http.MethodOptions, target, http.Header{"User-Agent": {"outbox"}}, nil})
}

// Diagnose implements [transports.Diagnoser], with an OPTIONS request to the URL. It sends no event, so it cannot
// tell whether the receiver has the secret.
func (p *Publisher) Diagnose(ctx context.Context, _ []string) (findings []finding.Finding) {
	const check = examine.Check("webhook")
	if p.url.Scheme == "http" && !urls.IsLoopback(p.url.Hostname()) {
		findings = append(findings, check.Warn("use https://, unless the network is private",
			"events go to %s unencrypted, and the signature does not cover their headers", p.url.Host))
	}
	switch got, err := p.probe(ctx, p.url); {
	case err != nil:
		findings = append(findings, check.Fail("check the endpoint and the URL; events wait in the outbox meanwhile", "%v", err))
	case got.status >= 300 && got.status < 400, got.status == http.StatusGone,
		got.status >= http.StatusBadGateway && got.status <= http.StatusGatewayTimeout:
		findings = append(findings, check.Warn("check that a POST fares better", "to OPTIONS, %v", p.describe(got)))
	}
	return check.OrOK(findings, "%s answers; only an event can show whether it has the secret", p.url.Host)
}
