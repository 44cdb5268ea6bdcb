package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var everyDatabase = []databases.Kind{databases.PostgreSQL, databases.MySQL, databases.MattnSQLite}

func TestADeadLetterIsFoundRetriedAndSeenToArrive(t *testing.T) {
	t.Parallel()
	databases.Each(t, everyDatabase, func(t *testing.T, kind databases.Kind) {
		s := newShop(kind.New(t))
		s.db.Commit(testenv.Event(s.topic, s.unsendable, "placed"), testenv.Event(s.topic, s.unsendable, "paid"))
		s.open(t, "relay")
		b := openTab(t, s.serve(t, asOperator))
		b.press("See 1 dead letter")
		b.await("Not published by the relays 1")
		b.press("message rejected: " + s.reason)
		b.press(s.unsendable)
		b.await("relay held behind placed")
		b.press("placed")
		b.await("Relay dead")

		s.isMended.Store(true)
		b.press("Retry")
		b.await("Retry 1 dead letter?")
		require.Empty(t, s.effects.Logged())
		b.press("Retry 1 dead letter")
		b.await("1 dead letter retried.")
		b.await("Relay published")
		b.await("inventory handled")
		testenv.WaitFor(t, "both events, in order", func() bool { return s.effects.Logged() == "placed\npaid\n" })
	})
}

func TestAConsumersDeadLetterInAnotherDatabaseIsToo(t *testing.T) {
	t.Parallel()
	s := newShop(databases.PostgreSQL.New(t))
	s.inbox = databases.MattnSQLite.New(t).Store
	s.db.Commit(testenv.Event(s.topic, s.unhandleable, "placed"), testenv.Event(s.topic, s.unhandleable, "paid"))
	s.open(t, "relay")
	b := openTab(t, s.serve(t, asOperator))
	b.press("See 1 dead letter")
	b.await("Not handled by a consumer 1")
	b.press(s.reason)
	b.press(s.unhandleable)
	b.await("inventory held behind placed")
	b.run(chromedp.Evaluate[chromedp.Void]("history.back()"))
	b.await("All on this page")

	s.isMended.Store(true)
	testenv.WaitFor(t, "the buttons to wait for a tick", func() bool { return b.holds(`document.querySelector("button:disabled")`) })
	b.run(chromedp.Evaluate[chromedp.Void](`document.querySelector("[data-tick-all]").focus()`))
	b.run(chromedp.KeyEvent(" "))
	b.press("Retry selected")
	b.press("Retry 1 dead letter")
	b.await("inventory handled")
	testenv.WaitFor(t, "both events, in order", func() bool { return s.effects.Logged() == "placed\npaid\n" })
	b.press("Overview")
	testenv.WaitFor(t, "the overview to be calm", func() bool {
		return b.holds(`document.querySelector(".verdict:is([data-level=ok], [data-level=warning])")`)
	})
}

func TestMarkupInEveryFieldStaysTextAndFitsAPhone(t *testing.T) {
	t.Parallel()
	markup := func(field string) string {
		return `"'></a></td><b class=injected>` + "`" + field + `</b><script>injected=1</script>`
	}
	s := newShop(databases.PostgreSQL.New(t))
	s.topic, s.unsendable, s.unhandleable, s.reason = markup("topic"), markup("key 1"), markup("key 2"), markup("error")
	event := func(key string) outbox.Event {
		return outbox.Event{
			ID: uuid.New(), Topic: s.topic, AggregateID: key, AggregateType: markup("kind"), Type: markup("type"),
			ContentType: markup("content"), Payload: []byte(markup("payload")), Headers: map[string]string{markup("name"): markup("value")},
		}
	}
	unsent, unhandled, scheduled := event(s.unsendable), event(s.unhandleable), event(s.unhandleable)
	scheduled.Schedule = outbox.Schedule{After: time.Hour, Name: markup("schedule")}
	s.db.Commit(unsent, event(s.unsendable), unhandled, event(s.unhandleable), scheduled)
	s.open(t, markup("relay"))
	address := s.serve(t, func() console.Access {
		access := operator
		access.Actor = markup("actor")
		return access
	})
	b := openTab(t, address)
	b.run(chromedp.EmulateViewport(1280, 800)) // A narrow page leaves the actor out.
	b.await("See 2 dead letters")
	b.await(markup("actor"))
	b.await("outbox dead retry --topic '" + strings.ReplaceAll(s.topic, "'", `'\''`) + "'")
	b.run(chromedp.EmulateViewport(360, 740))
	typed := url.QueryEscape(markup("typed"))
	for page, fields := range map[string][]string{
		"":                                  {"topic", "error", "relay"},
		"events":                            {"topic", "type", "key 1", "key 2", "error"},
		"event?id=" + unsent.ID.String():    {"topic", "type", "key 1", "kind", "error", "content", "payload", "name", "value"},
		"event?id=" + unhandled.ID.String(): {"error"},
		"event?id=" + scheduled.ID.String(): {"schedule"},
		"aggregate?id=" + url.QueryEscape(s.unhandleable): {"key 2", "topic", "type", "error"},
		"dead":                            {"topic", "error"},
		"letters?consumer=inventory":      {"type", "error"},
		"scheduled":                       {"schedule", "type"},
		"confirm?do=retry&topic=" + typed: {"typed"},
		"events?consumer=" + typed + "&topic=" + typed: {"typed"},
		"find?q=" + typed:                         {"typed"},
		"replay?type=" + typed + "&done=" + typed: nil,
	} {
		b.run(chromedp.Navigate(address + page))
		for _, field := range fields {
			b.await(markup(field))
		}
		require.True(t, b.holds(`!window.injected && !document.querySelector(".injected, body script")`), page)
		require.True(t, b.holds(`document.documentElement.scrollWidth <= 360`), "%s is wider than a phone", page)
	}
	// The policy is a second line of defence, and must let our own script through, which the other tests need.
	require.True(t, b.holds(`(document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = 1"})), !window.ran)`))
}

func TestAReaderCannotActAndNeitherCanAnotherSite(t *testing.T) {
	t.Parallel()
	s := newShop(databases.PostgreSQL.New(t))
	s.db.Commit(testenv.Event(s.topic, s.unsendable, "placed"))
	s.open(t, "relay")
	var isReader atomic.Bool
	address := s.serve(t, func() console.Access { return console.Access{Actor: "bob", MayLook: true, MayAct: !isReader.Load()} })
	b := openTab(t, address)
	b.press("See 1 dead letter")
	b.press("Discard")
	action, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.querySelector("form[method=post]").action`))
	require.NoError(t, err)
	isReader.Store(true)
	b.press("Discard 1 dead letter")
	b.await("You may only look")
	for _, link := range []string{"Overview", "See 1 dead letter", "message rejected: " + s.reason, s.unsendable, "placed"} {
		b.press(link)
		require.True(t, b.holds(`!document.querySelector("[href*=confirm], [href*=replay], main button[name=do]")`), link)
	}
	b.await("Payloads are hidden")

	isReader.Store(false)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%s"><button>Win a prize</button></form>`, action)
	}))
	defer elsewhere.Close()
	b.run(chromedp.Navigate(elsewhere.URL))
	b.press("Win a prize")
	b.await("The request came from another site")
	require.Equal(t, 1, s.db.Count("outbox_events WHERE dead_at IS NOT NULL"))
}

func TestAnOutageIsShownAndRecoveredFrom(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	s := newShop(databases.OnPostgres(server).New(t))
	s.db.Commit(testenv.Event("order", "k", "placed"))
	address := s.serve(t, asOperator)
	overview := openTab(t, address)
	overview.await("no relay is running")
	overview.run(chromedp.Evaluate[chromedp.Void](`document.querySelector("tbody a").focus(); window.isSamePage = true`))

	server.Kill()
	overview.await("The database cannot be read")
	overview.await("The figures below were read")
	list := openTab(t, address+"events")
	list.await("The outbox cannot be read")

	require.NoError(t, server.Start(t.Context()))
	list.await("placed")
	overview.await("Live, read")
	require.NotContains(t, overview.text(), "failed to connect")
	require.True(t, overview.holds(`window.isSamePage && document.activeElement.innerText === "order"`), "the focus must outlast updates")
}
