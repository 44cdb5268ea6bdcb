package inbox

import (
	"errors"

	"github.com/sony/gobreaker"
)

// Permanent marks a handler's error as one that no retry will mend. The message
// becomes a dead letter at once. Nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Outage marks a handler's error as no fault of the message, such as a service that is
// down. The message uses no attempt and is not parked: it comes again, and the
// subscription waits for it. The errors of Watermill's circuit breaker count as
// outages unmarked. Nil stays nil.
func Outage(err error) error {
	if err == nil {
		return nil
	}
	return outageError{err}
}

type (
	permanentError struct{ error }
	outageError    struct{ error }
)

func (e permanentError) Unwrap() error { return e.error }

func (e outageError) Unwrap() error { return e.error }

func isPermanent(err error) bool {
	_, marked := errors.AsType[permanentError](err)
	return marked
}

func isOutage(err error) bool {
	_, marked := errors.AsType[outageError](err)
	return marked || errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests)
}
