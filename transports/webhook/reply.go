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
//
// Three statuses are taken at their word only if the answer before agrees. A 422 refuses its event for good just after a
// success, since a receiver that was deployed wrongly gives it to all. A 410 or a 503 silences the endpoint just after the same
// status for another event, since some receivers give it for one order.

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

func isSuccess(status int) bool { return status >= 200 && status < 300 }

// judge returns the outcome of the message with this id, and notes any wait that its reply asks for.
func (p *Publisher) judge(got reply, id string, now time.Time) error {
	before := p.endpoint.noteAnswer(answer{status: got.status, id: id, at: now})
	if isSuccess(got.status) {
		return nil
	}
	failure := p.describe(got)
	isTooLarge := got.status == http.StatusRequestEntityTooLarge || got.status == http.StatusRequestHeaderFieldsTooLarge
	if isTooLarge || got.status == http.StatusUnprocessableEntity && isSuccess(before.status) {
		return fmt.Errorf("%w: %w", transports.ErrRejected, failure)
	}
	if wait := got.wait(before.status == got.status && before.id != id, now); wait > 0 {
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

// wait returns how long a failing endpoint is to be left alone, or zero. isShared says that another event got the same status.
func (r reply) wait(isShared bool, now time.Time) (wait time.Duration) {
	if seconds, err := strconv.ParseUint(r.retryAfter, 10, 64); err == nil {
		wait = time.Duration(min(seconds, uint64(longestWait/time.Second))) * time.Second
	} else if at, err := http.ParseTime(r.retryAfter); err == nil {
		wait = min(at.Sub(now), longestWait)
	}
	switch {
	case wait > 0:
		return wait
	case r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable && isShared:
		return busyWait
	case r.status == http.StatusGone && isShared:
		return goneWait
	}
	return 0
}

// endpointState is what the endpoint's replies have shown. It is safe for concurrent use.
type endpointState struct {
	mu     sync.Mutex
	latest answer
	// Nothing is sent before quietUntil, and quietCause is the outcome of messages meanwhile.
	quietUntil time.Time
	quietCause error
}

// answer is the status that the event with this id got.
type answer struct {
	status int
	id     string
	at     time.Time
}

func (s *endpointState) noteAnswer(next answer) (before answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, s.latest = s.latest, next
	return before
}

func (s *endpointState) hasAnsweredSince(since time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.at.After(since)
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
