package inbox

import (
	"errors"

	"github.com/sony/gobreaker"
)

// Permanent marks a handler's error as one that no retry will mend. The message becomes a dead
// letter at once: it is set aside until an operator retries or discards it. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// Outage marks a handler's error as no fault of the message, such as a service that is down. The failure does not count towards
// Config.MaxAttempts, and the message is not set aside for a later retry. It comes again, and its key waits, or
// with no Concurrency all that is behind it.
// The errors with which Watermill's circuit breaker refuses a call count as outages without this mark. Outage(nil) is nil.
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
