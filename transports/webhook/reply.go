package webhook

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/outbox/outbox/transports"
)

// Most statuses do not say whose fault a failure is. Receivers answer 400 to a wrong secret as well as to a bad payload, and
// 404 to a wrong URL as well as to an unknown order. So those failures are left unclassified, and the forwarder, which retries
// events, counts one against its event only while other events get through. A wrong secret then makes no dead letter.

const (
	// busyWait and goneWait are how long nothing is sent after such a status, if it comes without Retry-After.
	busyWait = time.Second
	goneWait = time.Minute
	// longestWait caps Retry-After, so that one mistaken reply cannot stop delivery for days.
	longestWait = time.Hour
)

// reply is what counts of an endpoint's response. Its body could repeat the payload, so none of that reaches an error.
type reply struct {
	status     int
	retryAfter string
}

// judge returns the outcome of a message that got this reply, and notes any wait that the reply asks for.
func (p *Publisher) judge(got reply, now time.Time) error {
	p.endpoint.noteAnswer(now)
	if got.status >= 200 && got.status < 300 {
		return nil
	}
	failure := p.describe(got)
	switch got.status {
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusRequestHeaderFieldsTooLarge:
		return fmt.Errorf("%w: %w", transports.ErrRejected, failure)
	}
	if wait := got.wait(now); wait > 0 {
		failure = fmt.Errorf("%w: %w; nothing is sent to it for %s", transports.ErrUnavailable, failure, wait.Round(time.Second))
		p.endpoint.keepQuiet(now.Add(wait), failure)
	}
	return failure
}

// describe returns a reply as an error, with the likely cure.
func (p *Publisher) describe(got reply) error {
	cure := ""
	switch {
	case got.status >= 300 && got.status < 400:
		cure = "; redirects are not followed, so give the final URL"
	case got.status == http.StatusBadRequest || got.status == http.StatusUnauthorized || got.status == http.StatusForbidden:
		cure = "; if every event gets this, check the secret and the clocks"
	case got.status == http.StatusNotFound || got.status == http.StatusMethodNotAllowed || got.status == http.StatusGone:
		cure = "; check the URL"
	}
	status := strings.TrimSpace(fmt.Sprint(got.status, " ", http.StatusText(got.status)))
	return fmt.Errorf("%s answered %s%s", p.url.Host, status, cure)
}

// wait returns how long a failing endpoint is to be left alone, or zero.
func (r reply) wait(now time.Time) (wait time.Duration) {
	if seconds, err := strconv.ParseUint(r.retryAfter, 10, 64); err == nil {
		wait = time.Duration(min(seconds, uint64(longestWait/time.Second))) * time.Second //nolint:gosec // It is capped.
	} else if at, err := http.ParseTime(r.retryAfter); err == nil {
		wait = min(at.Sub(now), longestWait)
	}
	switch {
	case wait > 0:
		return wait
	case r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable:
		return busyWait
	case r.status == http.StatusGone:
		return goneWait
	}
	return 0
}

// endpointState is what the endpoint's replies have shown. It is safe for concurrent use.
type endpointState struct {
	mu         sync.Mutex
	answeredAt time.Time
	// Nothing is sent before quietUntil, and quietCause is the outcome of messages meanwhile.
	quietUntil time.Time
	quietCause error
}

func (s *endpointState) noteAnswer(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answeredAt = now
}

func (s *endpointState) hasAnsweredSince(since time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answeredAt.After(since)
}

// keepQuiet never shortens a wait, since replies to requests that were under way can come in any order.
func (s *endpointState) keepQuiet(until time.Time, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if until.After(s.quietUntil) {
		s.quietUntil, s.quietCause = until, cause
	}
}

func (s *endpointState) checkQuiet(now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.quietUntil) {
		return s.quietCause
	}
	return nil
}
