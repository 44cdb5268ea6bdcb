package cli

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// startConsole runs a command whose last argument is the flag for the console's address. It returns a function that gets a page.
func startConsole(t *testing.T, args ...string) func(page string, change func(*http.Request)) (int, string) {
	t.Helper()
	address := testenv.UnusedAddress(t)
	var log testenv.Log
	testenv.Background(t, func(ctx context.Context) error {
		if code := Run(ctx, append(append([]string{"outbox"}, args...), address), &log, &log); code != 0 {
			t.Error(log.Logged())
		}
		return nil
	})
	testenv.WaitFor(t, "the console", func() bool { return strings.Contains(log.Logged(), "url=http://"+address+"/") })
	return func(page string, change func(*http.Request)) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/"+page, nil)
		require.NoError(t, err)
		change(request)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(body)
	}
}

func TestTheConsoleOnLoopbackRefusesForeignHosts(t *testing.T) {
	t.Parallel()
	db, inventory := testenv.NewDatabase(t), testenv.NewDatabase(t)
	db.Commit(testenv.Event("order", "k", "placed"))
	id := testenv.Value[string](db, "SELECT id::text FROM outbox_events")
	inventory.Exec("INSERT INTO outbox_inbox (consumer, id) VALUES ('inventory', $1)", id)
	severalHosts := strings.Replace(inventory.URL, "@", "@"+testenv.UnusedAddress(t)+",", 1)
	third := testenv.NewDatabase(t)
	third.Exec("INSERT INTO outbox_inbox (consumer, id) VALUES ('mailer', $1)", id)
	asJDBC := strings.Replace(third.URL, "postgres://", "postgresql://", 1)
	get := startConsole(t, "console", "--database-url", db.URL, "--inbox-url", severalHosts, "--inbox-url", "jdbc:"+asJDBC, "--listen")
	for host, want := range map[string]int{
		"localhost:8080": http.StatusOK, "[::1]:8080": http.StatusOK, "127.0.0.1": http.StatusOK,
		"rebound.test:8080": http.StatusMisdirectedRequest, "127.0.0.1.rebound.test": http.StatusMisdirectedRequest,
	} {
		status, _ := get("confirm?do=retry", func(r *http.Request) { r.Host = host })
		require.Equal(t, want, status, host)
	}
	_, page := get("event?id="+id, func(*http.Request) {})
	require.Contains(t, page, "Payloads are hidden")
	require.Contains(t, page, "<h3>inventory")
	require.Contains(t, page, "<h3>mailer")

	third.Exec(`INSERT INTO outbox_subscriptions VALUES (gen_random_uuid(), now(), now() + interval '1 hour', NULL, 'mailer', 'order',
		'{"error": "down"}')`)
	testenv.WaitFor(t, "a cure that names its database", func() bool {
		_, page := get("", func(*http.Request) {})
		return strings.Contains(page, "database number 2") && strings.Contains(page, "--database-url is that of")
	})
	_, _, stderr := run(t.Context(), "dead", "list", "--database-url", db.URL)
	require.Contains(t, stderr, "a database of its own")
}

func TestARelayServesTheConsoleBehindAPassword(t *testing.T) {
	t.Parallel()
	db, password := testenv.NewDatabase(t), servers.Password+servers.Password
	get := startConsole(t, "relay", "--database-url", db.URL, "--broker-url", redistest.Shared(t).URL(),
		"--console-password", password, "--console-read-only", "--console-listen")
	as := func(password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth("ada", password) }
	}
	for _, login := range []func(*http.Request){func(*http.Request) {}, as(""), as(password + "x")} {
		status, _ := get("", login)
		require.Equal(t, http.StatusUnauthorized, status)
	}
	testenv.WaitFor(t, "the broker's checks", func() bool {
		_, page := get("", as(password))
		return strings.Contains(page, "it takes messages") && strings.Contains(page, `class="actor">ada`)
	})
	status, _ := get("confirm?do=retry", as(password))
	require.Equal(t, http.StatusForbidden, status)
}

func TestTheConsoleNeedsAPasswordBeyondLoopback(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	for want, args := range map[string][]string{
		"only with a password":   {"--listen", ":0"},
		"at least 12 characters": {"--listen", "127.0.0.1:0", "--console-password", "short"},
	} {
		code, _, stderr := run(t.Context(), append([]string{"console", "--database-url", db.URL}, args...)...)
		require.Equal(t, exitUsage, code)
		require.Contains(t, stderr, want)
	}
}

func TestDeadLettersAreGroupedAndSelectedByTheirErrors(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	db.Fill("order", "k", 3, 3)
	db.Exec("UPDATE outbox_events SET dead_at = now(), last_error = CASE WHEN sequence = 1 THEN 'rare' ELSE 'too large' END")
	_, stdout, _ := run(t.Context(), "dead", "groups", "--database-url", db.URL)
	require.Regexp(t, `(?s)\n2 .*order.*too large\n1 .*rare`, stdout)
	_, stdout, _ = run(t.Context(), "dead", "retry", "--last-error", "too large", "--database-url", db.URL)
	require.Equal(t, "2 dead letters retried.\n", stdout)
}
