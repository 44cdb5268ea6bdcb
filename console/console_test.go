package console_test

import (
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/internal/paging"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

var operator = console.Access{Actor: "ada", MayLook: true, MayAct: true}

// site is a console, and whoever is visiting it. The tests that need a browser are in internal/testing/browser.
type site struct {
	t       *testing.T
	handler http.Handler
	access  console.Access
	testenv.Log
}

func (s *site) config() console.Config {
	return console.Config{
		Authorize: func(*http.Request) console.Access { return s.access }, Logger: slog.New(slog.NewTextHandler(s, nil)),
	}
}

func newSite(t *testing.T) (*site, *testenv.Database) {
	t.Helper()
	t.Parallel()
	s, db := &site{t: t, access: operator}, testenv.NewDatabase(t)
	var err error
	s.handler, err = console.New(db.Store, s.config())
	require.NoError(t, err)
	return s, db
}

// do takes an address as a link has it, and pairs of a header's name and value.
func (s *site) do(method, address string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(s.t.Context(), method, "/"+strings.TrimPrefix(address, "./"), nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := httptest.NewRecorder()
	s.handler.ServeHTTP(response, request)
	return response
}

// read follows redirects, and returns a page that must have this status.
func (s *site) read(status int, address string) string {
	s.t.Helper()
	response := s.do(http.MethodGet, address)
	if response.Code == http.StatusSeeOther {
		return s.read(status, response.Header().Get("Location"))
	}
	require.Equal(s.t, status, response.Code, response.Body.String())
	return html.UnescapeString(response.Body.String())
}

func (s *site) await(address, text string) {
	s.t.Helper()
	testenv.WaitFor(s.t, address+" to say "+text, func() bool { return strings.Contains(s.read(http.StatusOK, address), text) })
}

var postedTo = regexp.MustCompile(`method="post" action="([^"]+)"`)

// confirm opens a confirmation that must ask this question, and returns where its button posts.
func (s *site) confirm(query, question string) string {
	s.t.Helper()
	page := s.read(http.StatusOK, "confirm?"+query)
	require.Contains(s.t, page, question)
	return postedTo.FindStringSubmatch(page)[1]
}

// act posts, and returns the page that follows.
func (s *site) act(address string) string {
	s.t.Helper()
	response := s.do(http.MethodPost, address)
	require.Equal(s.t, http.StatusSeeOther, response.Code, response.Body.String())
	return s.read(http.StatusOK, response.Header().Get("Location"))
}

func kill(db *testenv.Database, label, reason string) {
	db.Exec("UPDATE outbox_events SET dead_at = clock_timestamp(), last_error = $2 WHERE event_type = $1", label, reason)
}

func TestAConsoleNeedsADecisionOnAccess(t *testing.T) {
	s, db := newSite(t)
	_, err := console.New(db.Store, console.Config{})
	require.ErrorContains(t, err, "Authorize")

	event := testenv.Event("t", "k", "e")
	event.Payload = []byte(`{"card": "4111"}`)
	db.Commit(event)
	kill(db, "e", "no")
	page := "event?id=" + testenv.Value[string](db, "SELECT id::text FROM outbox_events")
	discard := s.confirm("do=discard", "Discard 1 dead letter?")
	require.NotContains(t, s.read(http.StatusOK, page), "4111")

	s.access = console.Access{Actor: "eve", MaySeePayloads: true, MayAct: true}
	for _, address := range []string{"", "events", page, "aggregate?id=k", "dead", "letters", "scheduled", "find?q=k", "elsewhere"} {
		require.NotContains(t, s.read(http.StatusForbidden, address), "Dead letters")
	}
	for _, access := range []console.Access{s.access, {MayLook: true, MayAct: true}, {Actor: "bob", MayLook: true, MaySeePayloads: true}} {
		s.access = access
		require.Equal(t, http.StatusForbidden, s.do(http.MethodPost, discard).Code)
		s.read(http.StatusForbidden, "confirm?do=discard")
	}
	require.Contains(t, s.read(http.StatusOK, page), "4111")
	require.Contains(t, s.Logged(), `refused an action" actor=bob`)

	s.access = operator
	require.Equal(t, http.StatusForbidden, s.do(http.MethodPost, discard, "Sec-Fetch-Site", "same-site").Code)
	require.Equal(t, http.StatusForbidden, s.do(http.MethodPost, discard, "Origin", "https://elsewhere.test").Code)
	s.read(http.StatusMethodNotAllowed, discard)
	require.Equal(t, http.StatusBadRequest, s.do(http.MethodPost, "act?do=discard").Code)
	require.Equal(t, 1, db.Count("outbox_events"))

	require.Contains(t, s.act(discard), "1 dead letter discarded.")
	require.Regexp(t, `action is done" actor=ada .*action=discard .*events=1`, s.Logged())
	require.Contains(t, s.do(http.MethodGet, "").Header().Get("Content-Security-Policy"), "default-src 'none'")
}

func TestAnActionReachesOnlyWhatWasCounted(t *testing.T) {
	s, db := newSite(t)
	for _, label := range []string{"a", "b", "other error", "later"} {
		db.Commit(testenv.Event("t", label, label))
	}
	const reason = "first line\nsecond & last "
	kill(db, "a", reason)
	kill(db, "b", reason)
	kill(db, "other error", "other")
	link := regexp.MustCompile(`confirm\?(do=retry&error=first[^"]+)"`).FindStringSubmatch(s.read(http.StatusOK, "dead"))[1]
	retry := s.confirm(link, "Retry 2 dead letters?")
	kill(db, "later", reason)
	require.Contains(t, s.act(retry), "2 dead letters retried.")
	require.ElementsMatch(t, []string{"a", "b"}, testenv.Column[string](db, "SELECT event_type FROM outbox_events WHERE dead_at IS NULL"))
	require.Contains(t, s.read(http.StatusBadRequest, "confirm?do=discard&ticked=1"), "Nothing is selected")

	schedule := func(name string) {
		event := testenv.Event("t", "k", "due")
		event.Schedule = outbox.Schedule{After: time.Hour, Name: name}
		db.Commit(event)
	}
	schedule("first")
	require.Contains(t, s.read(http.StatusOK, "scheduled"), "first")
	require.Contains(t, s.read(http.StatusOK, "aggregate?id=k"), `data-state="scheduled"`)
	cancel := s.confirm("do=cancel", "Cancel 1 scheduled event?")
	schedule("second")
	require.Contains(t, s.act(cancel), "1 scheduled event cancelled.")
	require.Equal(t, []string{"second"}, testenv.Column[string](db, "SELECT name FROM outbox_scheduled"))

	s.act(s.confirm("do=discard", "Discard 2 dead letters?"))
	require.Contains(t, s.read(http.StatusBadRequest, "confirm?do=replay&since=&topic=t"), "needs a range")
	const form = "do=replay&since=2020-01-01T00:00&until=&topic=+t+&status=discarded"
	replay := s.confirm(form, "Replay 2 events?")
	kill(db, "a", reason)
	s.act(s.confirm("do=discard", "Discard 1 dead letter?"))
	require.Contains(t, s.act(replay), "2 events queued")
	s.confirm(form, "an earlier replay")

	ticked := "do=discard&ticked=1&id=" + strings.Join(testenv.Column[string](db, "SELECT id::text FROM outbox_events"), "&id=")
	kill(db, "b", reason)
	discard := s.confirm(ticked, "Discard 1 dead letter?")
	kill(db, "later", reason)
	require.Contains(t, s.act(discard), "1 dead letter discarded.")
}

func TestAnErasedEventDoesNotPassForHandled(t *testing.T) {
	s, db := newSite(t)
	db.Commit(testenv.Event("t", "k", "e"))
	db.Exec("INSERT INTO outbox_inbox (consumer, id) SELECT 'billing', id FROM outbox_events")
	page := "event?id=" + testenv.Value[string](db, "SELECT id::text FROM outbox_events")
	require.Regexp(t, `billing <span[^>]*>handled`, s.read(http.StatusOK, page))
	kill(db, "e", "no")
	_, err := db.Store.Erase(t.Context(), store.EraseOptions{AggregateID: "k"})
	require.NoError(t, err)
	require.Regexp(t, `billing <span[^>]*>erased`, s.read(http.StatusOK, page))
}

func TestSearchesHaveAddressesAndPages(t *testing.T) {
	s, db := newSite(t)
	require.Contains(t, s.read(http.StatusOK, "events"), "No events yet")
	db.Fill("order", "k", 10, paging.Size+5)
	db.Commit(testenv.Event("audit", "0198c0de-7a11-7000-8000-5e1ec7ed1d00", "noted"))
	require.Equal(t, "./events?topic=order", s.do(http.MethodGet, "events?aggregate=&topic=order+&status=").Header().Get("Location"))

	page, rows := "", 0
	nextLink := regexp.MustCompile(`href="([^"]+)" rel="next"`)
	for next := []string{"", "events?topic=order"}; next != nil; next = nextLink.FindStringSubmatch(page) {
		page = s.read(http.StatusOK, next[1])
		rows += strings.Count(page, ">filled</a>")
		require.NotContains(t, page, "noted")
	}
	require.Equal(t, paging.Size+5, rows)

	id := testenv.Value[string](db, "SELECT id::text FROM outbox_events WHERE event_type = 'noted'")
	for address, want := range map[string]string{
		"find?q=+" + id: "<h1>noted</h1>", "find?q=0198c0de-7a11-7000-8000-5e1ec7ed1d00": "Timeline",
		"find?q=nobody": "No event has this aggregate id", "events?status=dead": "under Dead letters",
		"events?type=noted&status=pending&since=2020-01-01": ">noted</a>", "events?until=2020-01-01T10:00:00%2B09:00": "No event matches",
	} {
		require.Contains(t, s.read(http.StatusOK, address), want)
	}
	for address, want := range map[string]string{
		"events?id=42": "is a UUID", "events?since=yesterday": "cannot be read", "events?since=2021-01-01&until=2020-01-01": "is empty",
		"events?status=lost": "no such status", "events?topic=%00": "not text", "letters?in=3&consumer=c": "does not have", "event": "UUID",
	} {
		require.Contains(t, s.read(http.StatusBadRequest, address), want)
	}
	s.read(http.StatusNotFound, "event?id=0198c0de-7a11-7000-8000-5e1ec7ed1d00")
}

func TestItWorksUnderAnyPath(t *testing.T) {
	s, _ := newSite(t)
	bare := s.handler
	for _, mounted := range []http.Handler{bare, http.StripPrefix("/admin/box", bare)} {
		s.handler = mounted
		require.Equal(t, "./box/", s.do(http.MethodGet, "admin/box").Header().Get("Location"))
		require.Contains(t, s.read(http.StatusOK, "admin/box/dead"), "No dead letters")
		require.NotRegexp(t, `(href|src|action)="[^.#]`, s.read(http.StatusOK, "admin/box/"))
		require.Contains(t, s.do(http.MethodGet, "admin/box/console.css").Header().Get("Content-Type"), "text/css")
		s.read(http.StatusNotFound, "admin/box/layout.html")
	}
}

func TestTenantsAreListedByTroubleAndKeptApart(t *testing.T) {
	s, db := newSite(t)
	var ids []string
	for _, schema := range []string{"shop_a", "shop_b", "private"} {
		db.Exec("CREATE SCHEMA " + schema)
		events, err := store.New(db.Pool, store.Config{Schema: schema})
		require.NoError(t, err)
		require.NoError(t, events.Migrate(t.Context()))
		ids = append(ids, testenv.Value[string](db, "INSERT INTO "+schema+`.outbox_events (topic, aggregate_id, event_type, payload)
			VALUES ('t', 'k', 'of `+schema+`', '{}') RETURNING id::text`))
		db.Exec("UPDATE " + schema + ".outbox_events SET dead_at = now(), last_error = 'no'")
	}
	db.Exec("CREATE SCHEMA shop_new")
	tenants, err := db.Store.Tenants("shop_*")
	require.NoError(t, err)
	s.handler, err = console.NewForTenants(tenants, s.config())
	require.NoError(t, err)

	s.await("", "Trouble in 3 of 3 tenants")
	require.Contains(t, s.read(http.StatusOK, ""), "outbox migrate")
	require.NotContains(t, s.read(http.StatusOK, "find?q=_A"), "shop_b")
	s.await("?tenant=shop_a", "See 1 dead letter")
	require.Contains(t, s.read(http.StatusOK, "find?q="+ids[1]), "of shop_b")
	s.read(http.StatusNotFound, "find?q="+ids[2])
	s.read(http.StatusNotFound, "dead?tenant=private")
	s.read(http.StatusNotFound, "event?tenant=shop_a&id="+ids[1])

	s.act(s.confirm("do=discard&tenant=shop_b", "Discard 1 dead letter?"))
	require.Equal(t, []int{1, 0}, []int{db.Count("shop_a.outbox_events"), db.Count("shop_b.outbox_events")})
	require.Contains(t, s.Logged(), "tenant=shop_b")
}

func TestAPausedTopicIsNeverAmongThoseLeftOut(t *testing.T) {
	s, db := newSite(t)
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
		SELECT 'topic' || n % 100, n, 'e', '{}' FROM generate_series(1, 500) n`)
	kill(db, "e", "refused")
	db.PretendRelay(`{"paused": {"halted": "full"}}`)
	s.await("", "1 quieter topic left out")
	require.Contains(t, s.read(http.StatusOK, ""), `href="./events?topic=halted"`)
}
