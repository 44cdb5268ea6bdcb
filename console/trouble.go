package console

import (
	"context"
	"errors"
	"net/http"
	"strings"
)

// trouble is an error that is shown as a page, or above a form.
type trouble struct {
	Status        int
	Title, Advice string
}

func (t trouble) Error() string { return t.Title }

func badRequest(title, advice string) error { return trouble{http.StatusBadRequest, title, advice} }

func forbidden(title, advice string) error { return trouble{http.StatusForbidden, title, advice} }

func notFound(title, advice string) error { return trouble{http.StatusNotFound, title, advice} }

// errorText returns a store's error as a person should read it.
func errorText(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the database did not answer in time"
	}
	return strings.TrimPrefix(err.Error(), "outbox: ")
}

type troublePage struct {
	trouble
	// Cause is the store's error, if there was one.
	Cause string
}

// fail shows an error. One that is not a trouble comes from the store, so its page reloads itself until that works again.
func (v *visit) fail(err error) {
	shown, isKnown := errors.AsType[trouble](err)
	body := troublePage{trouble: shown}
	if !isKnown {
		body = troublePage{Cause: errorText(err), trouble: trouble{
			http.StatusServiceUnavailable, "The outbox cannot be read",
			"This page tries again by itself. If that goes on, check the database, and run `outbox doctor`.",
		}}
	}
	shownAs := view{template: "trouble", title: body.Title, status: body.Status, isLive: !isKnown}
	_ = render(v, shownAs, body) // Nothing is left to try.
}
