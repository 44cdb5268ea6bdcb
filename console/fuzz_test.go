package console_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// Whatever an address holds is the visitor's mistake at worst, and stays text.
func FuzzAddress(f *testing.F) {
	pages := []string{"events", "event", "aggregate", "dead", "letters", "scheduled", "replay", "find", "confirm", ""}
	const markup = "<i onclick=x>"
	for page, query := range []string{
		"status=dead&since=2026-01-31T09:00&after=AgQ", "id=0198c0de-7a11-7000-8000-5e1ec7ed1d00", "id=k", "consumer=*",
		"error=" + markup, "name=n&aggregate=k", "until=9999-12-31&topic=" + markup, "q=" + markup, "do=replay&topic=t&in=0", "done=1",
		"topic=%00&aggregate=%ff", "id=%00", "", "", "after=x",
	} {
		f.Add(uint8(page), query)
	}
	db := testenv.NewDatabase(f)
	later := testenv.Event("t", "k", "later")
	later.Schedule = outbox.Schedule{After: 24 * time.Hour, Name: "n"}
	db.Commit(testenv.Event("t", "k", "dead"), testenv.Event("t", "k", "held"), later)
	kill(db, "dead", markup)
	handler, err := console.New(db.Store, console.Config{
		Authorize: func(*http.Request) console.Access { return operator }, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, page uint8, query string) {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/"+pages[int(page)%len(pages)], nil)
		request.URL.RawQuery = query
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		require.Less(t, response.Code, http.StatusInternalServerError, response.Body.String())
		require.NotContains(t, response.Body.String(), markup)
		require.Regexp(t, `^(\./|$)`, response.Header().Get("Location"), "a redirect must stay in the console")
	})
}
